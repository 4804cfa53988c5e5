"""From a request and its prompt's tokens to the engine's jobs, within one model's limits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from llguidance import LLMatcher

from genai_serving.core.errors import InvalidRequestError, TooLongError
from genai_serving.core.requests import DEFAULT_MAX_TOKENS, Request
from genai_serving.engine.sequence import Job


@dataclass(frozen=True)
class Jobs:
    context: int
    vocab_size: int
    end_tokens: frozenset[int]

    def for_request(self, request: Request, prompt: list[int], grammar: LLMatcher | None) -> list[Job]:
        """One for each choice. The first reads the prompt, and the others reuse its KV."""
        self._check(request, prompt, constrained=grammar is not None)
        min_length = max(request.min_length, len(prompt) + request.min_tokens)
        unlimited = max(DEFAULT_MAX_TOKENS, min_length - len(prompt))
        by_tokens = None if request.max_tokens is None else len(prompt) + request.max_tokens
        limits = [limit for limit in (by_tokens, request.max_length) if limit] or [len(prompt) + unlimited]
        job = Job(
            prompt=prompt,
            max_length=min(*limits, self.context),
            min_length=min_length,
            end_tokens=request.stop_tokens | (frozenset() if request.ignore_eos else self.end_tokens),
            logprobs=request.logprobs,
            grammar=grammar,
            cache_salt=request.cache_salt,
            owner=request.owner or object(),
        )
        seed = request.sampling.seed
        return [
            replace(
                job,
                # Far apart, so that the second choice of one seed is not the first of the next.
                sampling=request.sampling.sampling(seed=None if seed is None else seed + (index << 40)),
                prompt_logprobs=None if index else request.prompt_logprobs,
            )
            for index in range(request.n)
        ]

    def check_room(self, tokens: int, *, exact: bool = True, max_length: int | None = None) -> None:
        for name, limit in (("the model's context", self.context), ("max_length", max_length)):
            if limit and tokens >= limit:
                raise TooLongError(
                    f"the prompt has {'' if exact else 'at least '}{tokens} tokens, "
                    f"which leaves no room for an answer: {name} is {limit} tokens"
                )

    def _check(self, request: Request, prompt: list[int], *, constrained: bool) -> None:
        if not prompt:
            raise InvalidRequestError("the prompt is empty")
        self.check_room(len(prompt), max_length=request.max_length)
        # A tokenizer can know more tokens than its model, and one of those would fail the whole batch.
        check_tokens("the prompt", [max(prompt)], self.vocab_size)
        check_tokens("logit_bias", request.sampling.logit_bias, self.vocab_size)
        check_tokens("stop_token_ids", request.stop_tokens, self.vocab_size)
        if constrained and (request.ignore_eos or request.min_tokens):
            raise InvalidRequestError(
                "ignore_eos and min_tokens cannot go with an output format or forced calls"
            )


def check_tokens(field: str, tokens: Iterable[int], vocab_size: int) -> None:
    for token in tokens:
        if not 0 <= token < vocab_size:
            raise InvalidRequestError(
                f"{field} has the token id {token}; this model's are below {vocab_size}"
            )
