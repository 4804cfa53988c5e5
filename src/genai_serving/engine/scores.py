"""Log-probabilities from the model's own logits, before any penalty, temperature or grammar."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genai_serving.core.errors import ServingError
from genai_serving.runners.base import Logits

# JSON has no infinity; this is OpenAI's figure for "never".
_FLOOR = -9999.0
_BLOCK = 64


class Score(NamedTuple):
    token: int
    logprob: float
    rank: int


def best_token(logits: Logits) -> int:
    if not np.isfinite(logits[best := int(logits.argmax())]):
        raise ServingError("the model produced logits that are not finite")
    return best


def largest(values: Logits, count: int) -> NDArray[np.intp]:
    """Their indexes, from the largest down. The peaks of blocks rule most out, quickly."""
    peaks = np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK))
    floor = np.partition(peaks, -count)[-count] if count <= len(peaks) else -np.inf
    above = np.flatnonzero(values > floor)
    candidates = np.concatenate([above, np.flatnonzero(values == floor)[:count]])
    return np.asarray(candidates[np.argsort(-values[candidates], kind="stable")[:count]])


def scores(logits: Logits, token: int, alternatives: int) -> list[Score]:
    """The token's own score, and then those of the likeliest tokens."""
    peak = logits[best_token(logits)]
    normaliser = peak + np.log(np.exp(logits - peak).sum())
    likeliest = largest(logits, alternatives).tolist() if alternatives else []
    ranked = [(int(np.count_nonzero(logits > logits[token])) + 1, token), *enumerate(likeliest, 1)]
    return [Score(each, max(float(logits[each] - normaliser), _FLOOR), rank) for rank, each in ranked]
