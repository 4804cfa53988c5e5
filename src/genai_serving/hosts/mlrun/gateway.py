"""The front of a function. `infer` goes on through MLRun's graph, and the core answers the other routes."""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import mlrun
from mlrun.serving import RouterStep
from mlrun.serving.utils import event_path_key

from genai_serving.errors import InvalidRequestError, ServingError
from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.graph import steps_of
from genai_serving.hosts.mlrun.inventory import Inventory
from genai_serving.hosts.mlrun.remote_model import CHAT, RemoteModel
from genai_serving.hosts.mlrun.responses import error_response, response, with_json_errors
from genai_serving.protocols import routes
from genai_serving.protocols.wire import Call, Stream, read_json
from genai_serving.service import Service


def install(server: Any) -> None:
    """A `graph_initializer`. Our model servers call it too, so that any function of theirs has it."""
    if not isinstance(server.run, Gateway):
        server.run = Gateway(server)


class Gateway:
    def __init__(self, server: Any) -> None:
        self._server, self._run_graph = server, server.run

    @cached_property
    def inventory(self) -> Inventory:
        """Taken at the first request, when the graph's steps exist."""
        for step in steps_of(self._server.graph):
            if isinstance(step, RouterStep) and hasattr(step._object, "parse_event"):
                self._guard(step._object)
        return Inventory(self._server)

    def __call__(self, event: Any, context: Any = None, get_body: bool = False, **options: Any) -> Any:
        context = context or self._server.context
        try:
            if call := self._core_call(event, self.inventory):
                return self._answer(context, self.inventory.service(), call)
        except ServingError as error:
            return error_response(context, error)
        result = self._run_graph(event, context, get_body, **options)
        return _awaited(context, result) if inspect.isawaitable(result) else with_json_errors(context, result)

    def _answer(self, context: Any, service: Service, call: Call) -> Any:
        if not self._server.context.is_mock and asyncio._get_running_loop():
            return _as_response(context, routes.respond(service, call))
        reply = blocking.wait_for(routes.respond(service, call))
        if isinstance(reply, Stream):
            return (frame.decode() for frame in blocking.iterate(reply.frames))
        return reply.body if reply.status == 200 else response(context, reply)

    def _core_call(self, event: Any, inventory: Inventory) -> Call | None:
        """None leaves the event to the graph."""
        headers = dict(event.headers or {})
        # MLRun would apply this header after we had routed by the path.
        event.path, event.headers = headers.pop(event_path_key, event.path) or "/", headers
        if event.path.startswith(("v1/", "v2/")):  # as `fn.invoke` passes it to a mock
            event.path = "/" + event.path
        call = Call(event.method or "POST", event.path, event.body, headers)
        if self._server.api_handler_config or not inventory.models:  # the graph has routes of its own
            return None
        try:
            route, name = routes.find(call.method, call.path)
        except ServingError:
            return call if call.path in routes.POST_PATHS else None
        if route is not routes.INFER:
            about_other_class = name and self._knows(name) and not inventory.is_ours(name)
            return None if about_other_class and call.path.startswith("/v2") else call
        if not self._knows(name or ""):
            return call  # for the core's 404
        if inventory.is_ours(name):
            event.body = dict(read_json(event.body))
            if event.body.get("stream") and isinstance(model := inventory.models[name or ""], RemoteModel):
                return Call("POST", CHAT, model.chat_body(event.body), headers)
        return None

    def _knows(self, name: str) -> bool:
        """MLRun's paths can go on after the name, with a version or an operation of the model's own."""
        return name.partition("/")[0] in {known.partition(":")[0] for known in self.inventory.models}

    def _guard(self, router: Any) -> None:
        router.parse_event = partial(_refusing_data_url, router.parse_event)
        # Until this is settled, the router asks the MLRun API about model monitoring on the request path.
        if not self._server.context.is_mock and not (self._server.track_models and mlrun.mlconf.dbpath):
            router._background_task_current_state = "failed"


async def _as_response(context: Any, answer: routes.Answer) -> Any:
    return response(context, await answer)


async def _awaited(context: Any, result: Any) -> Any:
    try:
        return with_json_errors(context, await result)
    except Exception as error:  # from a user's own step or hook; MLRun makes it a 400 too
        context.logger.error(f"A step failed: {type(error).__name__}")
        return error_response(context, InvalidRequestError(f"{type(error).__name__}: {error}"))


def _refusing_data_url(parse_event: Callable[[Any], Any], event: Any) -> Any:
    """With `data_url`, a request would make the router read any file or URL."""
    body = event.body
    # The router decodes the body once more, whatever its content type, so look at what it will see.
    with suppress(ValueError, TypeError):
        body = json.loads(body)
    if isinstance(body, dict) and "data_url" in body:
        raise InvalidRequestError("data_url: not supported")
    return parse_event(event)
