"""One generation's tokens, and the rules that end it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from llguidance import LLMatcher

from genai_serving.core.sampling import Sampling, greedy
from genai_serving.engine.drafts import Drafter
from genai_serving.engine.grammar import Grammar
from genai_serving.engine.sampling import Sampler
from genai_serving.engine.scores import Score, scores
from genai_serving.events import FinishReason
from genai_serving.runners.base import Logits


@dataclass(frozen=True)
class Job:
    """Both lengths count the prompt."""

    prompt: list[int]
    max_length: int
    min_length: int = 0
    sampling: Sampling = field(default_factory=greedy)
    end_tokens: frozenset[int] = frozenset()
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    grammar: LLMatcher | None = None
    cache_salt: str | None = None
    # Jobs with the same owner take turns with other owners as one.
    owner: Hashable = None


@dataclass(frozen=True, slots=True)
class Progress:
    tokens: list[int]
    scores: list[list[Score]]
    finish_reason: FinishReason | None
    cached_tokens: int
    prompt_scores: list[list[Score]]


class Sequence:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.tokens = list(job.prompt)
        # How much of the prompt the cache had when the sequence was first admitted.
        self.cached_tokens: int | None = None
        self.finish_reason: FinishReason | None = None
        self.drafter = Drafter(job.prompt)
        self._sampler = Sampler(job.sampling)
        self._grammar = job.grammar and Grammar(job.grammar)
        self._prompt_scores: list[list[Score]] = []
        self._scores: list[list[Score]] = []
        self._unscored = 0 if job.prompt_logprobs is None else len(job.prompt) - 1

    @property
    def first_wanted(self) -> int:
        """The first position whose logits are still needed. The KV before it may come from the cache."""
        return len(self.tokens) - 1 - self._unscored

    def advance(self, logits: Logits, draft: list[int]) -> Progress | None:
        """Score what is left of the prompt, then sample for as long as the draft foretold the result."""
        before, scoring = len(self.tokens), min(len(logits), self._unscored)
        for row in logits[:scoring]:
            token = self.tokens[self.first_wanted + 1]
            self._prompt_scores.append(scores(row, token, self.job.prompt_logprobs or 0))
            self._unscored -= 1
        if len(logits) == scoring:
            return None

        self._scores = []
        for row, guess in zip(logits[scoring:], [*draft, None], strict=True):
            if len(self.tokens) == self.job.max_length or self._sample(row) != guess or self.finish_reason:
                break
        if len(self.tokens) == self.job.max_length:
            self.finish_reason = self.finish_reason or "length"
        new = self.tokens[before:]
        return Progress(new, self._scores, self.finish_reason, self.cached_tokens or 0, self._prompt_scores)

    def length_after(self, more: int) -> int:
        return min(len(self.tokens) + more, self.job.max_length)

    def _sample(self, logits: Logits) -> int:
        job = self.job
        allowed = logits if job.logprobs is None else logits.copy()
        if len(self.tokens) < job.min_length:
            allowed[list(job.end_tokens)] = -np.inf
        if self._grammar:
            self._grammar.mask(allowed)
        token = self._sampler.choose(allowed, self.tokens)

        self.tokens.append(token)
        self.drafter.append(token)
        if job.logprobs is not None:
            self._scores.append(scores(logits, token, job.logprobs))
        if token in job.end_tokens:
            self.finish_reason = "stop"
        elif self._grammar:
            self._grammar.advance(token)
        return token
