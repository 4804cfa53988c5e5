"""Choosing one sequence's next token."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from genai_serving.core.sampling import Sampling
from genai_serving.engine.scores import best_token, largest
from genai_serving.runners.base import Logits

_BLOCK = 256


class Sampler:
    """Draws one random number per token, so a seed's answer depends on neither the batch nor drafts."""

    def __init__(self, options: Sampling) -> None:
        self._options = options
        self._random = np.random.default_rng(None if options.seed is None else options.seed % 2**64)
        self._chosen: Counter[int] = Counter()

    def choose(self, logits: Logits, history: list[int]) -> int:
        """Overwrites `logits`."""
        self._adjust(logits, history)
        token = self._pick(logits)
        self._chosen[token] += 1
        return token

    def _adjust(self, logits: Logits, history: list[int]) -> None:
        options = self._options
        if options.logit_bias:
            logits[list(options.logit_bias)] += list(options.logit_bias.values())
        if options.repetition_penalty != 1:
            seen, penalty = np.array(history), options.repetition_penalty
            logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
        if options.frequency_penalty or options.presence_penalty:
            counts = np.array(list(self._chosen.values()))
            logits[list(self._chosen)] -= options.frequency_penalty * counts + options.presence_penalty
        if 0 < options.no_repeat_ngram_size <= len(history):
            ngrams = np.lib.stride_tricks.sliding_window_view(history, options.no_repeat_ngram_size)
            logits[ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1]] = -np.inf

    def _pick(self, logits: Logits) -> int:
        options = self._options
        best = best_token(logits)
        if options.greedy:
            return best

        logits -= logits[best]
        logits *= 1 / options.temperature
        weights = np.exp(logits, out=logits)
        if options.min_p:
            weights *= weights >= options.min_p  # the best weighs 1
        if not options.top_k and options.top_p == 1:
            return _draw(weights, self._random.random())
        kept = _likeliest(weights, options.top_k, options.top_p)
        return int(kept[_draw(weights[kept], self._random.random())])


def _likeliest(weights: Logits, top_k: int, top_p: float) -> NDArray[np.intp]:
    """The tokens that top-k and then top-p keep, found without sorting the vocabulary."""
    if 0 < top_k < len(weights):
        candidates = largest(weights, top_k)
        total = weights[candidates].sum()
    else:
        total = weights.sum()
        # All the tokens below this weigh less together than the tail that top-p drops.
        candidates = np.flatnonzero(weights >= min(1, (1 - top_p) * total / len(weights)))
    ranked = candidates[np.argsort(-weights[candidates])]
    return np.sort(ranked[: weights[ranked].cumsum().searchsorted(top_p * total) + 1])


def _draw(weights: Logits, uniform: float) -> int:
    """Inverse-CDF sampling in two levels, since one running sum over a vocabulary is slow."""
    blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
    block, remainder = _locate(blocks, uniform)
    index, _ = _locate(weights[block * _BLOCK : (block + 1) * _BLOCK], remainder)
    return block * _BLOCK + index


def _locate(weights: Logits, share: float) -> tuple[int, float]:
    """The entry that lies `share` of the way through the weights, and how far into that entry."""
    ends = weights.cumsum(dtype=np.float64)
    point = min(share, 1 - 1e-12) * ends[-1]
    index = int(ends.searchsorted(point, side="right"))
    return index, max(0.0, float(1 - (ends[index] - point) / weights[index]))
