"""One request's use of a model."""

import asyncio
import copy
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from genai_serving.backends.base import Backend, Embeddings
from genai_serving.backends.remote_events import deltas_in
from genai_serving.core.errors import DeadlineError
from genai_serving.core.requests import Json, Prompt, Request
from genai_serving.events import Delta, Event, Started, Usage
from genai_serving.service.metrics import Meter
from genai_serving.service.policy import MB, Limits

T = TypeVar("T")

# How many requests of the most inputs a model takes at once.
_LARGEST_REQUESTS = 4


@dataclass(eq=False)
class _Spent:
    """What a request has used of its limits. It also stands for the request, as the owner of its work."""

    since: float = field(default_factory=time.monotonic)
    inputs: int = 0
    prompt_logprobs: int = 0


@dataclass
class _Tally:
    usage: Usage = field(default_factory=Usage)


@dataclass
class Model:
    """Calls that run a backend go through here. `replace` makes a new request, with its own deadline."""

    name: str
    backend: Backend
    limits: Limits
    meter: Meter
    _spent: _Spent = field(default_factory=_Spent, init=False)
    observer: Callable[[Usage], None] | None = field(default=None, init=False)

    @property
    def relays(self) -> bool:
        """Whether OpenAI requests go to `relay` as they are."""
        return self.backend.relays

    def observed_by(self, observer: Callable[[Usage], None]) -> Self:
        """The same request. `observer` gets the token counts of each call that is made through it."""
        observed = copy.copy(self)
        observed.observer = observer
        return observed

    def queued(self, characters: int) -> AbstractContextManager[None]:
        """A place in the queue. A large body takes several, which bounds the queue's memory."""
        if not self.backend.takes_media:
            self.limits.check("max_text_chars", characters, "characters of text")
        limit = self.limits.max_queue
        return self.meter.places.take(1 + characters // MB, limit, f"the queue is full: max_queue is {limit}")

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self.limits.check_request(request)
        gained, prompt, made = self.meter.pace(self._spent.since), 0, 0
        with self._counting(request.n) as tally:
            try:
                await self._spend_prompt_logprobs(request)
                async with aclosing(self.backend.generate(replace(request, owner=self._spent))) as events:
                    while event := await self.in_time(anext(events, None)):
                        if isinstance(event, Delta):
                            made += len(event.tokens)
                            gained(event.choice, len(event.tokens) or 1)
                        elif isinstance(event, Started):
                            prompt = len(event.tokens)
                        else:
                            tally.usage = event
                        yield event
            finally:  # a client that left has used tokens too
                if not tally.usage.total_tokens:
                    tally.usage = Usage(prompt, made)

    async def tokenize(self, prompt: Prompt) -> list[int]:
        self.limits.check_prompt(prompt)
        return await self.in_time(self.backend.tokenize(prompt))

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None = None) -> Embeddings:
        with self._counting(len(inputs)) as tally:
            embeddings = await self.in_time(self.backend.embed(inputs, truncate))
            tally.usage = Usage(embeddings.tokens)
            return embeddings

    async def run_pipeline(self, inputs: list[Any]) -> list[Any]:
        with self._counting(len(inputs)) as tally:
            outputs, tally.usage = await self.in_time(self.backend.run_pipeline(inputs))
            return outputs

    async def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        gained = self.meter.pace(self._spent.since)
        with self._counting(1) as tally:
            async with aclosing(self.backend.relay(route, body)) as replies:
                while (reply := await self.in_time(anext(replies, None))) is not None:
                    tally.usage = Usage.of(reply) or tally.usage
                    for delta in deltas_in(reply) if body.get("stream") else ():
                        if delta.pieces:
                            gained(delta.choice, 1)
                    yield reply

    async def in_time(self, work: Awaitable[T]) -> T:
        seconds = self.limits.max_seconds
        try:
            async with asyncio.timeout(self._spent.since + seconds - time.monotonic()):
                return await work
        except TimeoutError:
            raise DeadlineError(f"the request took too long: max_seconds is {seconds:g}") from None

    def _spend(self, inputs: int) -> None:
        self._spent.inputs += inputs
        self.limits.check("max_inputs", self._spent.inputs, "inputs and choices, at least")

    async def _spend_prompt_logprobs(self, request: Request) -> None:
        """A completion repeats them in every choice. They cost no more to compute, but far more to write."""
        if request.prompt_logprobs is not None and self.backend.context:
            length = min(len(await self.tokenize(request.prompt)), self.backend.context)
            self._spent.prompt_logprobs += request.n * length * (request.prompt_logprobs + 1)
            self.limits.check(
                "max_prompt_logprobs", self._spent.prompt_logprobs, "prompt log-probabilities, at least"
            )

    @contextmanager
    def _counting(self, inputs: int) -> Iterator[_Tally]:
        self._spend(inputs)
        tally, most = _Tally(), _LARGEST_REQUESTS * self.limits.max_inputs
        try:
            with self.meter.inputs.take(inputs, most, f"the queue is full: it holds {most} inputs"):
                yield tally
        finally:
            self.meter.count(tally.usage)
            if self.observer:
                self.observer(tally.usage)
