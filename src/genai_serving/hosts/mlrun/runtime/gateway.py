"""The front of a function. `infer` goes on through MLRun's graph, and the core answers the other routes."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from mlrun.serving.utils import event_path_key

from genai_serving.core.errors import InvalidRequestError, NotReadyError, ServingError
from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.runtime.inventory import Inventory
from genai_serving.hosts.mlrun.runtime.logs import hide_failure_details
from genai_serving.hosts.mlrun.runtime.remote_model import CHAT, RemoteModel
from genai_serving.hosts.mlrun.runtime.responses import (
    error_response,
    response,
    with_header,
    with_json_errors,
)
from genai_serving.hosts.mlrun.runtime.router import guard_routers, inferring_model
from genai_serving.hosts.mlrun.runtime.termination import drain_on_termination
from genai_serving.protocols import routes
from genai_serving.protocols.bodies import read_within
from genai_serving.protocols.exchange import REQUEST_ID, Exchange
from genai_serving.protocols.wire import Answer, HttpCall, Stream
from genai_serving.service.registry import Service
from genai_serving.system.logs import log_failure, show_log

# Triggers that the function's owner has subscribed it to. Their events, like a batch job's, carry no key.
_WITHOUT_CALLER = ("cron", "kafka", "kafka-cluster", "rabbit-mq", "rabbitMq", "v3io-stream", "v3ioStream")


def install(server: Any) -> None:
    """A `graph_initializer`. Our model servers call it too, so that any function of theirs has it."""
    if not isinstance(server.run, Gateway):
        show_log()
        server.run = Gateway(server)


class Gateway:
    def __init__(self, server: Any) -> None:
        self._server, self._run_graph = server, server.run

    @cached_property
    def inventory(self) -> Inventory:
        """Taken at the first request, when the graph's steps exist."""
        guard_routers(self._server)
        return Inventory(self._server)

    def __call__(self, event: Any, context: Any = None, get_body: bool = False, **options: Any) -> Any:
        context, inventory = context or self._server.context, self.inventory
        run_graph = partial(self._run_graph, event, context, get_body, **options)
        if not self._server.context.is_mock:  # each of Nuclio's connections has a logger of its own
            hide_failure_details(context, self._server.context)
        if not hasattr(event, "trigger") or getattr(event.trigger, "kind", None) in _WITHOUT_CALLER:
            return run_graph()
        try:
            service = inventory.service()
        except NotReadyError as error:
            return error_response(context, error)
        drain_on_termination(context, self._server, service)
        call = _call(event)
        if self._is_for_core(call):
            return self._answer(context, service, call)

        exchange = Exchange(service, call)
        try:
            exchange.check()
            if inventory.is_ours(name := inferring_model(call, list(inventory.models))):
                body, characters = read_within(event.body, service.policy)
                if body.get("stream") and isinstance(model := inventory.models[name], RemoteModel):
                    return self._answer(
                        context, service, replace(call, path=CHAT, body=model.chat_body(body))
                    )
                exchange.admit(name, characters)
                event.body = dict(body)
            result = run_graph()
        except ServingError as error:
            result = error_response(context, error)
        ended = partial(self._ended, context, exchange)
        return _awaited(context, exchange, result, ended) if inspect.isawaitable(result) else ended(result)

    def _answer(self, context: Any, service: Service, call: HttpCall) -> Any:
        if not self._server.context.is_mock and asyncio._get_running_loop():
            return _as_response(context, routes.respond(service, call))
        reply = blocking.wait_for(routes.respond(service, call))
        if isinstance(reply, Stream):
            return (frame.decode() for frame in blocking.iterate(reply.frames))
        return reply.body if reply.status == 200 else response(context, reply)

    def _ended(self, context: Any, exchange: Exchange, result: Any) -> Any:
        result = with_json_errors(context, result)
        exchange.end(getattr(result, "status_code", 200))
        return (
            result if self._server.context.is_mock else with_header(context, result, REQUEST_ID, exchange.id)
        )

    def _is_for_core(self, call: HttpCall) -> bool:
        inventory = self.inventory
        if self._server.api_handler_config or not inventory.models:  # the graph has routes of its own
            return False
        try:
            route, name = routes.find(call.method, call.path)
        except ServingError:
            return call.path in routes.POST_PATHS
        if route is routes.INFER:
            return not self._knows(name or "")  # for the core's 404
        about_other_class = name and self._knows(name) and not inventory.is_ours(name)
        return not (about_other_class and call.path.startswith("/v2"))

    def _knows(self, name: str) -> bool:
        """MLRun's paths can go on after the name, with a version or an operation of the model's own."""
        return name.partition("/")[0] in {known.partition(":")[0] for known in self.inventory.models}


async def _as_response(context: Any, answer: Answer) -> Any:
    return response(context, await answer)


async def _awaited(context: Any, exchange: Exchange, result: Any, ended: Callable[[Any], Any]) -> Any:
    with exchange:
        try:
            result = await result
        except Exception as error:  # from a user's own step or hook; MLRun makes it a 400 too
            log_failure("A step", error)
            result = error_response(context, InvalidRequestError(f"{type(error).__name__}: {error}"))
    return ended(result)


def _call(event: Any) -> HttpCall:
    headers = dict(event.headers or {})
    # MLRun would apply this header after we had routed by the path.
    event.path, event.headers = headers.pop(event_path_key, event.path) or "/", headers
    if event.path.startswith(("v1/", "v2/")):  # as `fn.invoke` passes it to a mock
        event.path = "/" + event.path
    lower_case = {name.lower(): str(value) for name, value in headers.items()}
    return HttpCall(event.method or "POST", event.path, event.body, lower_case)
