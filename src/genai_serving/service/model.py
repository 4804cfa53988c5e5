"""One request's use of a model."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from genai_serving.backends.base import Backend, Embeddings
from genai_serving.core.errors import DeadlineError, ServingError
from genai_serving.core.requests import Json, Request
from genai_serving.events import Completion, Delta, Event, Usage
from genai_serving.service.metrics import Meter
from genai_serving.service.policy import MB, Limits
from genai_serving.service.records import Observer, Record, text_in

T = TypeVar("T")

# How many requests of the most inputs a model takes at once.
_LARGEST_REQUESTS = 4


@dataclass
class Model:
    """Calls that run a backend go through here. A copy is a new request, with its own deadline and count."""

    name: str
    backend: Backend
    limits: Limits
    meter: Meter
    observer: Observer | None = None
    _arrived: float = field(default_factory=time.monotonic, init=False)
    _inputs: int = field(default=0, init=False)

    def queued(self, characters: int) -> AbstractContextManager[None]:
        """A place in the queue. A large body takes several, which bounds the queue's memory."""
        if not self.backend.takes_media:
            self.limits.check("max_text_chars", characters, "characters of text")
        limit = self.limits.max_queue
        return self.meter.places.take(1 + characters // MB, limit, f"the queue is full: max_queue is {limit}")

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self.limits.check_request(request)
        done, gained = Completion(), self.meter.pace(self._arrived)
        with self._recording("generate", [], request.n) as record:
            try:
                async with aclosing(self.backend.generate(request)) as events:
                    while event := await self._in_time(anext(events, None)):
                        done.add(event)
                        if isinstance(event, Delta):
                            gained(event.choice, len(event.tokens) or 1)
                        yield event
            finally:  # a client that left has used tokens too
                made = Usage(len(done.started.tokens), sum(len(choice.tokens) for choice in done.choices))
                record.usage = done.usage if done.usage.total_tokens else made
                record.inputs = [done.started.prompt] * max(1, len(done.choices))
                record.outputs = ["".join(piece.text for piece in choice.pieces) for choice in done.choices]

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None = None) -> Embeddings:
        with self._recording("embed", inputs, len(inputs)) as record:
            embeddings = await self._in_time(self.backend.embed(inputs, truncate))
            record.outputs, record.usage = list(embeddings.vectors), Usage(embeddings.tokens)
            return embeddings

    async def run_pipeline(self, inputs: list[Any]) -> list[Any]:
        with self._recording("infer", inputs, len(inputs)) as record:
            record.outputs, record.usage = await self._in_time(self.backend.run_pipeline(inputs))
            return record.outputs

    async def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        gained = self.meter.pace(self._arrived)
        with self._recording(route.strip("/"), [body], 1) as record:
            record.outputs = [""]
            async with aclosing(self.backend.relay(route, body)) as replies:
                while (reply := await self._in_time(anext(replies, None))) is not None:
                    record.usage = Usage.of(reply) or record.usage
                    record.outputs[0] += (text := text_in(reply))
                    if text and body.get("stream"):
                        gained(0, 1)
                    yield reply

    async def _in_time(self, work: Awaitable[T]) -> T:
        seconds = self.limits.max_seconds
        try:
            async with asyncio.timeout(self._arrived + seconds - time.monotonic()):
                return await work
        except TimeoutError:
            raise DeadlineError(f"the request took too long: max_seconds is {seconds:g}") from None

    @contextmanager
    def _recording(self, operation: str, inputs: list[Any], count: int) -> Iterator[Record]:
        self._inputs += count
        self.limits.check("max_inputs", self._inputs, "inputs and choices, at least")
        record, most = Record(self.name, operation, inputs), _LARGEST_REQUESTS * self.limits.max_inputs
        try:
            with self.meter.inputs.take(count, most, f"the queue is full: it holds {most} inputs"):
                yield record
        except ServingError as error:
            record.error = error
            raise
        finally:
            self.meter.count(record.usage)
            if self.observer:
                self.observer(record)
