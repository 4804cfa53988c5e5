"""Holding one sequence to a grammar."""

import numpy as np
from llguidance import LLMatcher

from genai_serving.core.errors import FormatError
from genai_serving.runners.base import Logits


class Grammar:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher.deep_copy()

    def mask(self, logits: Logits) -> None:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise FormatError(self._matcher.get_error())
        np.putmask(logits, np.unpackbits(~bits, count=len(logits), bitorder="little").view(bool), -np.inf)

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
