"""The models that one host serves, and a record of each call to them."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from genai_serving.backends.base import Backend, Embeddings
from genai_serving.backends.loading import load_backend
from genai_serving.errors import ServingError, UnknownModelError
from genai_serving.events import Completion, Event, Usage
from genai_serving.generation import Json, Request
from genai_serving.settings import ModelSettings


@dataclass
class Record:
    model: str
    operation: str
    inputs: list[Any]
    outputs: list[Any] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    error: ServingError | None = None
    started: datetime = field(default_factory=lambda: datetime.now(UTC))


Observer = Callable[[Record], None]


@dataclass(frozen=True)
class Model:
    """A backend under its name. Calls that run the model go through here."""

    name: str
    backend: Backend
    observer: Observer | None = None

    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        events = self.backend.generate(request)
        return self._observed(events) if self.observer else events

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None = None) -> Embeddings:
        with self._recording("embed", inputs) as record:
            embeddings = await self.backend.embed(inputs, truncate)
            record.outputs, record.usage = list(embeddings.vectors), Usage(embeddings.tokens)
            return embeddings

    async def run_pipeline(self, inputs: list[Any]) -> list[Any]:
        with self._recording("infer", inputs) as record:
            record.outputs, record.usage = await self.backend.run_pipeline(inputs)
            return record.outputs

    async def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        with self._recording(route.strip("/"), [body]) as record:
            record.outputs = [""]
            async with aclosing(self.backend.relay(route, body)) as stream:
                async for reply in stream:
                    record.usage = Usage.of(reply) or record.usage
                    record.outputs[0] += _text_in(reply) if self.observer else ""
                    yield reply

    async def _observed(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
        done = Completion()
        with self._recording("generate", []) as record:
            try:
                async with aclosing(events):
                    async for event in events:
                        done.add(event)
                        yield event
            finally:  # a client that left has used tokens too
                made = Usage(len(done.started.tokens), sum(len(choice.tokens) for choice in done.choices))
                record.usage = done.usage if done.usage.total_tokens else made
                record.inputs = [done.started.prompt] * max(1, len(done.choices))
                record.outputs = ["".join(piece.text for piece in choice.pieces) for choice in done.choices]

    @contextmanager
    def _recording(self, operation: str, inputs: list[Any]) -> Iterator[Record]:
        record = Record(self.name, operation, inputs)
        try:
            yield record
        except ServingError as error:
            record.error = error
            raise
        finally:
            if self.observer:
                self.observer(record)


def _text_in(reply: Json) -> str:
    """The answer in a reply or event of any OpenAI route."""
    match reply:
        case {
            "choices": [
                {"message": {"content": str(text)}} | {"delta": {"content": str(text)}} | {"text": str(text)},
                *_,
            ]
        }:
            return text
        case {"type": "response.output_text.delta", "delta": str(text)} | {
            "output": [*_, {"content": [{"text": str(text)}]}]
        }:
            return text
    return ""


class Service:
    def __init__(self, backends: Mapping[str, Backend], observer: Observer | None = None) -> None:
        self.models = {name: Model(name, backend, observer) for name, backend in backends.items()}
        self._aliases: dict[str, str] = {}

    @classmethod
    def load(cls, models: Mapping[str, ModelSettings]) -> Self:
        (service := cls({})).add(models)
        return service

    def add(self, models: Mapping[str, ModelSettings]) -> None:
        """Requests may also name a model as its settings do."""
        for name, settings in models.items():
            self.models[name] = Model(name, load_backend(settings))
            self._aliases[settings.model] = name

    def model(self, name: str | None) -> Model:
        """A lone model need not be named."""
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if model := self.models.get(name or "") or self.models.get(self._aliases.get(name or "", "")):
            return model
        problem = "name a model" if name is None else f"there is no model {name!r}"
        raise UnknownModelError(f"{problem}; served here: {', '.join(self.models)}")
