"""Between the core's replies and errors, and MLRun's."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mlrun
import nuclio_sdk
from mlrun.serving.server import Response

from genai_serving.core.errors import InvalidRequestError, ServingError, UpstreamError
from genai_serving.protocols.wire import EVENT_STREAM, Reply, Stream

RESPONSES = (Response, nuclio_sdk.Response)


def response(context: Any, reply: Reply | Stream) -> Any:
    headers = dict(reply.headers)
    if isinstance(reply, Stream):
        return context.Response(body=reply.frames, headers=headers, content_type=EVENT_STREAM)
    return context.Response(
        body=reply.content.decode(),
        status_code=reply.status,
        headers=headers,
        content_type=reply.content_type,
    )


def with_headers(context: Any, result: Any, headers: dict[str, str]) -> Any:
    if isinstance(result, dict):
        result = context.Response(body=json.dumps(result), content_type="application/json")
    if isinstance(result, RESPONSES):
        return context.Response(
            body=result.body,
            status_code=result.status_code,
            content_type=result.content_type,
            headers=(result.headers or {}) | headers,
        )
    return result


def as_refusal(error: Exception) -> ServingError:
    """What a user's step has raised, under the status that MLRun gives it."""
    if isinstance(error, ServingError):
        return error
    is_mlruns = isinstance(error, mlrun.errors.MLRunHTTPStatusError)
    return _under(
        getattr(error, "error_status_code", 400) if is_mlruns else 400, f"{type(error).__name__}: {error}"
    )


def body_of(result: Any) -> Any:
    """A step's own response is raised, unless it is a success."""
    if not isinstance(result, RESPONSES):
        return result
    body = result.body.decode(errors="replace") if isinstance(result.body, bytes) else result.body
    if isinstance(body, str) and body.startswith("{"):
        with suppress(ValueError):
            body = json.loads(body)
    if result.status_code < 300:
        return body
    match body:
        case {"error": {"message": str(message)} | str(message)} | str(message):
            pass
        case _:
            message = json.dumps(body, default=str)
    refusal = _under(result.status_code, message)
    refusal.headers = result.headers or {}
    raise refusal


def within(body: Any, path: Sequence[str]) -> Any:
    """As far along the path as the body has it, since a later step may have unwrapped it."""
    for key in path:
        if isinstance(body, dict) and key in body:
            body = body[key]
    return body


def _under(status: int, message: str) -> ServingError:
    error = UpstreamError(message, status)
    error.kind = InvalidRequestError.kind if status < 500 else error.kind
    return error
