"""The core's replies as MLRun's responses."""

import json
import re
from typing import Any

from genai_serving.core.errors import InvalidRequestError, ServingError
from genai_serving.protocols.wire import EVENT_STREAM, Reply, Stream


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


def error_response(context: Any, error: ServingError) -> Any:
    return response(context, Reply.of(error))


def with_json_errors(context: Any, result: Any) -> Any:
    """MLRun turns any exception into a 400 in plain text."""
    if getattr(result, "status_code", None) == 400 and result.content_type == "text/plain":
        return error_response(
            context, InvalidRequestError(re.sub(r"^InvalidRequestError: ", "", str(result.body)))
        )
    return result


def with_header(context: Any, result: Any, name: str, value: str) -> Any:
    if isinstance(result, dict):
        result = context.Response(body=json.dumps(result), content_type="application/json")
    if isinstance(result, context.Response):
        result.headers = {**(result.headers or {}), name: value}
    return result
