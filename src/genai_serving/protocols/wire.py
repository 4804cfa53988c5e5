"""What every host exchanges with the route table."""

import json
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from genai_serving.errors import InvalidRequestError, ServingError
from genai_serving.generation import Json

log = logging.getLogger(__name__)

EVENT_STREAM = "text/event-stream"
# Proxies would otherwise hold a stream back until it ends.
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    # Bytes, or JSON that the host's platform has decoded already.
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    body: Json
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, failure: Exception) -> "Reply":
        error = as_serving_error(failure)
        return cls(error.body(), error.status, error.headers)


@dataclass(frozen=True)
class Stream:
    """Server-sent events, already framed. The host closes `frames` when its client leaves."""

    frames: AsyncGenerator[bytes, None]
    # What broke the stream, once `frames` has told its reader.
    failures: list[ServingError]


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


def read_json(body: Any) -> Json:
    try:
        data = json.loads(body) if isinstance(body, bytes | str) else body
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"the body is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InvalidRequestError("body: should be a JSON object")
    return data


def as_serving_error(failure: Exception) -> ServingError:
    if isinstance(failure, ServingError):
        return failure
    log.error("A request failed", exc_info=failure)
    return ServingError("internal error")
