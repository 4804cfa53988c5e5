"""Log-probabilities from the model's own logits, before any penalty, temperature or grammar."""

from typing import NamedTuple

import numpy as np

from genai_serving.errors import ServingError
from genai_serving.runners.base import Logits

# JSON has no infinity; this is OpenAI's figure for "never".
_FLOOR = -9999.0


class Score(NamedTuple):
    token: int
    logprob: float
    rank: int


def best_token(logits: Logits) -> int:
    if not np.isfinite(logits[best := int(logits.argmax())]):
        raise ServingError("the model produced logits that are not finite")
    return best


def scores(logits: Logits, token: int, alternatives: int) -> list[Score]:
    """The token's own score, and then those of the likeliest tokens."""
    peak = logits[best_token(logits)]
    normaliser = peak + np.log(np.exp(logits - peak).sum())
    likeliest = np.argpartition(logits, -alternatives)[-alternatives:].tolist() if alternatives else []
    likeliest.sort(key=lambda other: (-logits[other], other))
    ranked = [(np.count_nonzero(logits > logits[token]) + 1, token), *enumerate(likeliest, 1)]
    return [Score(each, max(float(logits[each] - normaliser), _FLOOR), int(rank)) for rank, each in ranked]
