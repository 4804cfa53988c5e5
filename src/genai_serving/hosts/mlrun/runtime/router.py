"""What it takes to expose MLRun's router, and which calls are its own."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from genai_serving.core.errors import InvalidRequestError, ServingError
from genai_serving.hosts.mlrun.runtime.place import Place
from genai_serving.protocols import routes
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


def is_for_a_protocol(call: HttpCall, places: Mapping[str, Place]) -> bool:
    """If not, the client's own body goes into the graph."""
    try:
        route, name = routes.find(call.method, call.path)
    except ServingError:
        return call.path in routes.POST_PATHS
    # MLRun's paths can go on after the name, with a version or an operation of the model's own.
    is_known = (name or "").partition("/")[0] in {known.partition(":")[0] for known in places}
    if route is routes.INFER:
        return not is_known  # for the core's 404
    place = places.get(name or "")
    is_ours = place and place.is_metered
    return not (is_known and not is_ours and call.path.startswith("/v2"))
