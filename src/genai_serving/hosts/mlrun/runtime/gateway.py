"""The front of a function. It lets a call in once, and whatever then reaches a model passes the graph."""

import asyncio
import os
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from types import SimpleNamespace
from typing import Any

import mlrun
from mlrun.serving.utils import event_path_key

from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.runtime import threads
from genai_serving.hosts.mlrun.runtime.errands.remote_prompts import CHAT
from genai_serving.hosts.mlrun.runtime.graph_model import RunGraph, RunnableInGraph, ServerInGraph
from genai_serving.hosts.mlrun.runtime.inventory import Inventory, stock_provider
from genai_serving.hosts.mlrun.runtime.logs import hide_failure_details, hide_refusals
from genai_serving.hosts.mlrun.runtime.passage import Passage
from genai_serving.hosts.mlrun.runtime.place import Hosted
from genai_serving.hosts.mlrun.runtime.replica import Replica, with_two_frames
from genai_serving.hosts.mlrun.runtime.responses import response, with_headers
from genai_serving.hosts.mlrun.runtime.router import inferring_model, is_for_a_protocol
from genai_serving.hosts.mlrun.runtime.trip import through_graph
from genai_serving.hosts.mlrun.runtime.wiring import wire
from genai_serving.protocols import routes
from genai_serving.protocols.bodies import read_within
from genai_serving.protocols.exchange import HEALTH_PATHS, Exchange
from genai_serving.protocols.openai.relay import relay
from genai_serving.protocols.wire import Answer, HttpCall, Reply, Stream
from genai_serving.service.model import Model
from genai_serving.service.policy import Policy, variable
from genai_serving.service.registry import Service
from genai_serving.system.logs import show_log

# The function's parameter that holds its limits.
POLICY = "genai_serving_limits"
NEEDS_KEY = f"set the secret {variable('api_key')}, or the parameter allow_unauthenticated"
# Triggers that the function's owner has subscribed it to. Their events, like a batch job's, carry no key.
_WITHOUT_CALLER = ("cron", "kafka", "kafka-cluster", "rabbit-mq", "rabbitMq", "v3io-stream", "v3ioStream")


def install(server: Any) -> "Gateway":
    """A `graph_initializer`. Our model classes call it too, so that any function of theirs has it."""
    if not isinstance(server.run, Gateway):
        show_log()
        server.run = Gateway(server)
    gateway: Gateway = server.run
    return gateway


@dataclass(frozen=True)
class _AsReturned(Reply):
    """Its body is whatever the graph has returned."""


class Gateway:
    def __init__(self, server: Any) -> None:
        self._server, self._run_server, context = server, server.run, server.context
        self.service = Service(_policy(server))
        if hasattr(context, "platform") and getattr(context, "trigger", None) not in _WITHOUT_CALLER:
            self.service.policy.check_exposure("this function", NEEDS_KEY)
        self.replica = Replica(server, self.service)
        self._wiring = Lock()
        self._inventory: Inventory | None = None
        hide_refusals(context)

    def _wired(self) -> Inventory:
        """Done at the first event, when the whole graph stands."""
        with self._wiring:
            if not self._inventory:
                self._inventory = Inventory(self._server.graph)
                wire(self._server, self._inventory, self.service)
            return self._inventory

    async def loaded(self) -> Service:
        if not self.service.models:
            if loading := [asyncio.wrap_future(each) for each in self.replica.loading if not each.done()]:
                await asyncio.wait(loading)
            self.replica.check_loaded()
            self._wired().fill(self.service)
        return self.service

    def __call__(self, event: Any, context: Any = None, get_body: bool = False, **options: Any) -> Any:
        context, is_mock = context or self._server.context, self._server.context.is_mock
        self._wired()
        if not is_mock:  # each of Nuclio's connections has a logger of its own
            hide_failure_details(context, self._server.context)
        if not hasattr(event, "trigger") or getattr(event.trigger, "kind", None) in _WITHOUT_CALLER:
            return self._run_server(event, context, get_body, **options)

        self.replica.drain_on_termination(context)
        call, awaits = _call(event), not is_mock and threads.running_loop()
        # What we return to be awaited, MLRun maps for an API handler then. It must not do so twice.
        inner = SimpleNamespace(Response=context.Response, logger=context.logger) if awaits else context
        run_graph = partial(through_graph, self._server, partial(self._run_server, context=inner, **options))
        answer = routes.respond(self.service, call, partial(self._answer, call, event, run_graph))
        if awaits:
            return self._as_response(context, answer)
        reply = blocking.wait_for(answer)
        if isinstance(reply, Stream):
            return (frame.decode() for frame in blocking.iterate(reply.frames))
        return (
            reply.body if reply.status == 200 or isinstance(reply, _AsReturned) else response(context, reply)
        )

    async def _as_response(self, context: Any, answer: Answer) -> Any:
        reply = await answer
        if isinstance(reply, _AsReturned):
            is_mapped = self._server.api_handler_config
            return reply.body if is_mapped else with_headers(context, reply.body, dict(reply.headers))
        if isinstance(reply, Stream) and self.replica.is_under_nuclio:
            reply = replace(reply, frames=with_two_frames(reply.frames))
        return response(context, reply)

    async def _answer(
        self, call: HttpCall, event: Any, run_graph: RunGraph, exchange: Exchange
    ) -> Reply | Stream:
        if call.path.rstrip("/") in HEALTH_PATHS:
            self.replica.check_loaded()
        service, inventory = await self.loaded(), self._wired()
        front = partial(self._in_graph, event, run_graph)
        # With an API handler, the graph has routes of its own.
        if (
            inventory.places
            and not self._server.api_handler_config
            and is_for_a_protocol(call, inventory.by_name)
        ):
            return await routes.by_table(service, call, exchange, front)

        passage = Passage(call.path, asyncio.get_running_loop())
        place = inventory.by_name.get(inferring_model(call, list(service.models)))
        if place and place.is_metered:
            body, characters = read_within(event.body, service.policy)
            passage.admitted, passage.wanted = exchange.admit(place.name, characters), place
            if body.get("stream") and (chat_of := getattr(place.model, "chat_body", None)):
                return await relay(front(passage.admitted, chat_of), CHAT, body)
            event.body = dict(body)
        result = await run_graph(event, passage)
        return _AsReturned(result, getattr(result, "status_code", 200))

    def _in_graph(self, event: Any, run_graph: RunGraph, model: Model, chat_of: Any = None) -> Model:
        place = self._wired().by_name[model.name]
        if not place.is_runnable:
            return ServerInGraph(model, place, event, run_graph)
        if not (isinstance(place.model, Hosted) or stock_provider(place.model)):
            return model  # which can do nothing but say so
        runnable = RunnableInGraph(model, place, event, run_graph)
        runnable.is_tracked, runnable.chat_of = self._server.context.stream.enabled, chat_of
        return runnable


def _policy(server: Any) -> Policy:
    def lookup(name: str) -> str | None:
        # MLRun takes an empty value for none, which would leave the function open.
        return mlrun.get_secret_or_env(name, mlrun_compat.secrets_of(server)) or os.environ.get(name)

    return Policy.take_from(dict((server.parameters or {}).get(POLICY, {})), lookup)


def _call(event: Any) -> HttpCall:
    headers = dict(event.headers or {})
    # MLRun would apply this header after we had routed by the path.
    event.path, event.headers = headers.pop(event_path_key, event.path) or "/", headers
    if event.path.startswith(("v1/", "v2/")):  # as `fn.invoke` passes it to a mock
        event.path = "/" + event.path
    lower_case = {name.lower(): str(value) for name, value in headers.items()}
    return HttpCall(event.method or "POST", event.path, event.body, lower_case)
