"""What it takes to expose MLRun's router."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from genai_serving.core.errors import InvalidRequestError
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.wire import HttpCall


def inferring_model(call: HttpCall, names: list[str]) -> str:
    """The model that the router would run for this call, by any of its paths. Empty if none."""
    if call.method == "GET":
        return ""
    if named := re.fullmatch(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/infer|/predict)?/?", call.path):
        return ":".join(filter(None, named.groups()))
    with suppress(InvalidRequestError):
        if names and call.path.rstrip("/") in ("", "/v2/models"):
            return str(read_json(call.body).get("model", names[0]))
    return ""


def refuse_data_url(parse_event: Callable[[Any], Any], event: Any) -> Any:
    """With `data_url`, a request would make the router read any file or URL."""
    body = event.body
    # The router decodes the body once more, whatever its content type, so look at what it will see.
    with suppress(ValueError, TypeError):
        body = json.loads(body)
    if isinstance(body, dict) and "data_url" in body:
        raise InvalidRequestError("data_url: not supported")
    return parse_event(event)
