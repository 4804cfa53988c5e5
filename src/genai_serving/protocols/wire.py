"""What every host exchanges with the route table."""

import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from genai_serving.backends.base import Backend
from genai_serving.core.errors import ServingError
from genai_serving.core.requests import Json
from genai_serving.system.logs import log_failure

EVENT_STREAM = "text/event-stream"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
# Proxies would otherwise hold a stream back until it ends.
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


@dataclass(frozen=True)
class HttpCall:
    method: str
    path: str
    # Bytes, or JSON that the host's platform has decoded already.
    body: Any = None
    # With names in lower case.
    headers: Mapping[str, str] = field(default_factory=dict)
    arrived: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Reply:
    body: Any
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, failure: Exception) -> "Reply":
        error = as_serving_error(failure)
        return cls(error.body(), error.status, error.headers)

    @property
    def content(self) -> bytes:
        return self.body.encode() if isinstance(self.body, str) else to_json(self.body)

    @property
    def content_type(self) -> str:
        return _PROMETHEUS if isinstance(self.body, str) else "application/json"


@dataclass(frozen=True)
class Stream:
    """Server-sent events, already framed. The host closes `frames` when its client leaves."""

    frames: AsyncGenerator[bytes, None]
    # What broke the stream, once `frames` has told its reader.
    failures: list[ServingError]
    headers: Mapping[str, str] = field(default_factory=_STREAM_HEADERS.copy)

    async def events(self) -> AsyncGenerator[Json, None]:
        """Read back, for a caller in this process. What broke the stream is raised."""
        async with aclosing(self.frames) as frames:
            async for frame in frames:
                if self.failures:
                    raise self.failures[0]
                if (data := frame.partition(b"data: ")[2]).startswith(b"{"):
                    yield from_json(data)


Answer = Awaitable[Reply | Stream]


@dataclass(frozen=True)
class Route:
    """A handler takes the service, or the model that the path or body names; after that, any body."""

    method: str
    paths: tuple[str, ...]
    # Its docstring is the route's summary.
    handler: Callable[..., Answer]
    bodies: tuple[type[BaseModel], ...] = ()
    # The method that a model's backend must have.
    needs: str | None = None

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [
            re.compile(re.escape(path).replace(r"\{name\}", "(?P<name>.+)"), re.DOTALL) for path in self.paths
        ]

    def match(self, path: str) -> re.Match[str] | None:
        return next(filter(None, (pattern.fullmatch(path.rstrip("/")) for pattern in self._patterns)), None)

    @property
    def is_openai(self) -> bool:
        return self.paths[0].startswith("/v1/")

    def is_served_by(self, backend: Backend) -> bool:
        return not self.needs or backend.can(self.needs) or (backend.relays and self.is_openai)


def data_frame(event: Json) -> bytes:
    return b"data: %b\n\n" % to_json(event)


async def stream(
    events: AsyncGenerator[Json, None], frame: Callable[[Json], bytes] = data_frame, ending: bytes = b""
) -> Stream:
    """Waits for the first event, so that a bad request raises while the status can still say so."""
    failures: list[ServingError] = []

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            first = await anext(events, None)
            yield b""
            try:
                if first:
                    yield frame(first)
                async for event in events:
                    yield frame(event)
            except Exception as failure:
                failures.append(as_serving_error(failure))
                yield frame(failures[0].body())
        if ending:
            yield ending

    await anext(started := frames())
    return Stream(started, failures)


def as_serving_error(failure: Exception) -> ServingError:
    if isinstance(failure, ServingError):
        return failure
    log_failure("A request", failure)
    return ServingError("internal error")
