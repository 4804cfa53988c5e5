"""The core's replies as MLRun's responses."""

import re
from typing import Any

from pydantic_core import to_json

from genai_serving.errors import InvalidRequestError, ServingError
from genai_serving.protocols.wire import EVENT_STREAM, STREAM_HEADERS, Reply, Stream


def response(context: Any, reply: Reply | Stream) -> Any:
    if isinstance(reply, Stream):
        return context.Response(body=reply.frames, headers=dict(STREAM_HEADERS), content_type=EVENT_STREAM)
    return context.Response(
        body=to_json(reply.body).decode(),
        status_code=reply.status,
        headers=dict(reply.headers),
        content_type="application/json",
    )


def error_response(context: Any, error: ServingError) -> Any:
    return response(context, Reply.of(error))


def with_json_errors(context: Any, result: Any) -> Any:
    """MLRun turns any exception into a 400 in plain text."""
    if getattr(result, "status_code", None) == 400 and result.content_type == "text/plain":
        return error_response(
            context, InvalidRequestError(re.sub(r"^InvalidRequestError: ", "", str(result.body)))
        )
    return result
