"""The one route table."""

from collections.abc import Callable

from genai_serving.core.errors import NotFoundError, WrongMethodError
from genai_serving.core.requests import Json
from genai_serving.protocols import openapi
from genai_serving.protocols.bodies import read_within
from genai_serving.protocols.exchange import HEALTH_PATHS, Exchange
from genai_serving.protocols.openai import chat, completions, embeddings, models, responses, tokens
from genai_serving.protocols.openai.relay import relay
from genai_serving.protocols.openai.responses_body import ResponsesBody
from genai_serving.protocols.v2 import generate, infer, metadata
from genai_serving.protocols.wire import Answer, HttpCall, Reply, Route, Stream
from genai_serving.service.model import Model
from genai_serving.service.registry import Service


async def _describe(service: Service) -> Reply:
    """This description of the routes that the models here can serve."""
    return Reply(openapi.document(_ROUTES, service))


_MODEL = "/v2/models/{name}"
INFER = Route("POST", (f"{_MODEL}/infer", f"{_MODEL}/predict", _MODEL), infer.infer, infer.BODIES)
_ROUTES = [
    Route("GET", HEALTH_PATHS, metadata.health),
    Route("GET", ("/metrics",), metadata.metrics),
    Route("GET", ("/openapi.json",), _describe),
    Route("GET", ("/v1/models",), models.list_models),
    Route("GET", ("/v1/models/{name}",), models.retrieve),
    Route("POST", ("/v1/chat/completions",), chat.complete, (chat.ChatBody,), "generate"),
    Route("POST", ("/v1/completions",), completions.complete, (completions.CompletionBody,), "generate"),
    Route("POST", ("/v1/responses",), responses.create, (ResponsesBody,), "generate"),
    Route("POST", ("/v1/embeddings",), embeddings.create, (embeddings.EmbeddingBody,), "embed"),
    Route("POST", ("/tokenize",), tokens.tokenize, (tokens.TokenizeText, tokens.TokenizeChat), "tokenize"),
    Route("POST", ("/detokenize",), tokens.detokenize, (tokens.DetokenizeBody,), "detokenize"),
    Route("GET", ("/v2",), metadata.server),
    Route("GET", ("/v2/models",), metadata.list_models),
    Route("GET", (f"{_MODEL}/ready",), metadata.ready),
    Route("GET", (_MODEL,), metadata.model),
    Route("POST", (f"{_MODEL}/generate",), generate.generate, (generate.GenerateBody,), "generate"),
    Route(
        "POST", (f"{_MODEL}/generate_stream",), generate.generate_stream, (generate.GenerateBody,), "generate"
    ),
    INFER,
]
POST_PATHS = {path for route in _ROUTES if route.method == "POST" for path in route.paths}


async def respond(
    service: Service, call: HttpCall, answer: Callable[[Exchange], Answer] | None = None
) -> Reply | Stream:
    """Never raises: a failure is a reply. A host may `answer` the call itself, once it has been let in."""
    with Exchange(service, call) as exchange:
        try:
            exchange.check()
            reply = await (answer(exchange) if answer else by_table(service, call, exchange))
        except Exception as failure:
            reply = Reply.of(failure)
    return await exchange.answered(reply)


def by_table(
    service: Service, call: HttpCall, exchange: Exchange, front: Callable[[Model], Model] | None = None
) -> Answer:
    """`front` gives what stands before the admitted model, and takes its calls in its place."""
    route, name = find(call.method, call.path)
    if call.method == "GET":
        return route.handler(service if name is None else service.model(name))
    body, characters = read_within(call.body, service.policy)
    model = exchange.admit(name or _named_model(body), characters)
    return post(front(model) if front else model, route, body)


def find(method: str, path: str) -> tuple[Route, str | None]:
    """The route, and the model's name if the path has one."""
    matches = {route: match for route in _ROUTES if (match := route.match(path))}
    for route, match in matches.items():
        if route.method == method:
            return route, match.groupdict().get("name")
    if matches:
        raise WrongMethodError(path, method, sorted({route.method for route in matches}))
    raise NotFoundError(f"there is no route {path}")


def post(model: Model, route: Route, body: Json) -> Answer:
    if model.relays and route.is_openai:
        return relay(model, route.paths[0].removeprefix("/v1"), body)
    return route.handler(model, body)


def _named_model(body: Json) -> str | None:
    return None if body.get("model") is None else str(body["model"])
