"""The one route table."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from genai_serving.errors import NotFoundError, WrongMethodError
from genai_serving.generation import Json
from genai_serving.protocols.openai import chat, completions, embeddings, models, responses, tokens
from genai_serving.protocols.openai.relay import relay
from genai_serving.protocols.v2 import generate, infer, metadata
from genai_serving.protocols.wire import Call, Reply, Stream, read_json
from genai_serving.service import Model, Service

Answer = Awaitable[Reply | Stream]


@dataclass(frozen=True)
class Route:
    """A handler takes the service, or the model that the path or body names; after that, any body."""

    method: str
    pattern: str
    handler: Callable[..., Answer]


_MODEL = "/v2/models/(?P<name>.+?)"
INFER = Route("POST", f"{_MODEL}(?:/infer|/predict)?", infer.infer)
_ROUTES = [
    Route("GET", "/health|/v2/health/(?:live|ready)", metadata.health),
    Route("GET", "/v1/models", models.list_models),
    Route("GET", "/v1/models/(?P<name>.+)", models.retrieve),
    Route("POST", "/v1/chat/completions", chat.complete),
    Route("POST", "/v1/completions", completions.complete),
    Route("POST", "/v1/responses", responses.create),
    Route("POST", "/v1/embeddings", embeddings.create),
    Route("POST", "/tokenize", tokens.tokenize),
    Route("POST", "/detokenize", tokens.detokenize),
    Route("GET", "/v2", metadata.server),
    Route("GET", "/v2/models", metadata.list_models),
    Route("GET", f"{_MODEL}/ready", metadata.ready),
    Route("GET", _MODEL, metadata.model),
    Route("POST", f"{_MODEL}/generate", generate.generate),
    Route("POST", f"{_MODEL}/generate_stream", generate.generate_stream),
    INFER,
]
POST_PATHS = {route.pattern for route in _ROUTES if route.method == "POST"}


async def respond(service: Service, call: Call) -> Reply | Stream:
    """Never raises: a failure is a reply."""
    try:
        route, name = find(call.method, call.path)
        if call.method == "GET":
            return await route.handler(service if name is None else service.model(name))
        body = read_json(call.body)
        return await _post(service.model(name or _named_model(body)), route, body)
    except Exception as failure:
        return Reply.of(failure)


def find(method: str, path: str) -> tuple[Route, str | None]:
    """The route, and the model's name if the path has one."""
    matches = {route: match for route in _ROUTES if (match := re.fullmatch(route.pattern, path.rstrip("/")))}
    for route, match in matches.items():
        if route.method == method:
            return route, match.groupdict().get("name")
    if matches:
        raise WrongMethodError(f"{path} takes {next(iter(matches)).method}, not {method}")
    raise NotFoundError(f"there is no route {path}")


def _post(model: Model, route: Route, body: Json) -> Answer:
    if model.backend.relays and route.pattern.startswith("/v1/"):
        return relay(model, route.pattern.removeprefix("/v1"), body)
    return route.handler(model, body)


def _named_model(body: Json) -> str | None:
    return None if body.get("model") is None else str(body["model"])
