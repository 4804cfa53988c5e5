"""Choosing one sequence's next token."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from genai_serving.core.sampling import Sampling
from genai_serving.engine.scores import best_token, largest
from genai_serving.runners.base import Logits

_BLOCK = 256


class Sampler:
    """Its draws depend only on its own logits, so a seed's answer depends on neither the batch nor drafts."""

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
        """Most of the time would go to weighing the whole vocabulary, which only top-p alone needs."""
        options = self._options
        peak = logits[best := best_token(logits)]
        if options.greedy:
            return best
        if 0 < options.top_k < len(logits):
            tokens = np.sort(largest(logits, options.top_k))
            total = float(self._weights(logits[tokens], peak).sum())
        elif options.top_p < 1:
            total = float((weights := self._weights(logits, peak)).sum())
            # All the tokens below this weigh less together than the tail that top-p drops.
            tokens = np.flatnonzero(weights >= min(1, (1 - options.top_p) * total / len(logits)))
        else:
            return self._draw_from_all(logits, peak)
        weights = self._weights(logits[tokens], peak)
        kept = _nucleus(weights, options.top_p * total)
        return int(tokens[kept[_draw(weights[kept], self._random.random())]])

    def _draw_from_all(self, logits: Logits, peak: np.float32) -> int:
        """Rejection sampling, in which each token below a floor stands in as if it weighed that much."""
        floor = 1 / len(logits)
        is_likely = logits >= peak + np.float32(self._options.temperature * math.log(floor))
        likely = np.flatnonzero(is_likely)
        total = float((weights := self._weights(logits[likely], peak)).sum())
        while (point := self._random.random() * (total + 1)) >= total:
            token = min(int((point - total) * len(logits)), len(logits) - 1)
            if not is_likely[token] and self._random.random() * floor < self._weights(logits[token], peak):
                return token
        return int(likely[_draw(weights, point / total)])

    def _weights(self, logits: Logits, peak: np.float32) -> Logits:
        """The best token weighs 1."""
        weights = np.exp((logits - peak) * np.float32(1 / self._options.temperature))
        return np.asarray(weights * (weights >= self._options.min_p) if self._options.min_p else weights)


def _nucleus(weights: Logits, mass: float) -> NDArray[np.intp]:
    """The fewest entries that weigh this much together, in their own order."""
    ranked = np.argsort(-weights)
    return np.sort(ranked[: weights[ranked].cumsum().searchsorted(mass) + 1])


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
