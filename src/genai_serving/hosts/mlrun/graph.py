"""One flow for every kind of model: dispatch by name, to a router or a `ModelRunnerStep`, then respond."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import storey
from mlrun.serving import ModelRouter, ModelRunnerSelector, ModelRunnerStep, RouterStep
from storey.dtypes import _termination_obj

from genai_serving.errors import NotFoundError, ServingError, UpstreamError
from genai_serving.hosts.mlrun.responses import error_response, response
from genai_serving.protocols import routes
from genai_serving.protocols.wire import Reply

_DISPATCH, _LOCAL, _REMOTE, _RESPOND = "dispatch", "local", "remote", "respond"
_STATUSES = {"APITimeoutError": 504, "APIConnectionError": 502}


def set_graph(function: Any) -> None:
    flow = function.set_topology("flow", engine="async", exist_ok=True)
    flow.add_step(f"{__name__}.Dispatch", _DISPATCH, full_event=True)
    flow.add_step(f"{__name__}.Respond", _RESPOND, after=_DISPATCH, full_event=True).respond()


def router_step(function: Any) -> Any:
    """The step that `function.add_model` adds to. MLRun refuses an empty one, so it is made on demand."""
    return _branch(function, _LOCAL, RouterStep(name=_LOCAL))


def remote_step(function: Any) -> Any:
    """The function's `ModelRunnerStep`, made on demand."""
    step = ModelRunnerStep(name=_REMOTE, model_runner_selector=f"{__name__}.Selector", raise_exception=False)
    return _branch(function, _REMOTE, step)


def steps_of(step: Any) -> Iterator[Any]:
    yield step
    for child in step.get_children():
        yield from steps_of(child)


def awaits_replies(model_step: Any) -> bool:
    """Whether a coroutine in place of the model's reply would reach something that awaits it."""
    router: Any = getattr(model_step, "_parent", None)
    if (
        type(getattr(router, "_object", None)) is not ModelRouter
        or router.result_path
        or router._object._result_path
    ):
        return False
    # As a whole graph, a router hands its reply to Nuclio's handler.
    is_last = router.next == [_RESPOND] if router._parent else not router.context.is_mock
    return is_last and asyncio._get_running_loop() is not None


class Dispatch(storey.Choice):  # type: ignore[misc]
    """Storey awaits one event at a time, and no batch would ever form. This step starts each as a task."""

    def _init(self) -> None:
        super()._init()
        self._running: set[asyncio.Task[Any]] = set()
        self._ended = False
        if self.context.is_mock:  # storey's threads would keep a script from ever exiting
            threading._register_atexit(self._end_quietly)  # type: ignore[attr-defined]

    def select_outlets(self, event: Any) -> list[str]:
        steps, name = self.context.root.steps, _model_name(event)
        if _REMOTE in steps and name in steps[_REMOTE].class_args["models"]:
            return [_REMOTE]
        if _LOCAL in steps and (event.path == "/" or event.path.startswith("/v2/")):
            return [_LOCAL]
        event.body = error_response(self.context, NotFoundError(f"there is no route {event.path}"))
        return [_RESPOND]

    async def _do(self, event: Any) -> Any:
        if event is _termination_obj:
            self._ended = True
            await asyncio.gather(*self._running, return_exceptions=True)
            return await super()._do(event)
        task = asyncio.create_task(self._pass_on(event))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return None

    def _end_quietly(self) -> None:
        if not self._ended:
            root = self.context.root
            for step in filter(
                None, (root._async_flow, *(step.async_object for step in root.steps.values()))
            ):
                step.logger = None  # a test runner has closed its stream by now
            root.wait_for_completion()

    async def _pass_on(self, event: Any) -> None:
        try:
            await super()._do(event)
        except Exception as error:
            await self._handle_unrecovered_error(event, error)


class Selector(ModelRunnerSelector):  # type: ignore[misc]
    def select_models(self, event: Any, available_models: list[Any]) -> list[str | None]:
        # Model monitoring fails on a body that has both lists and plain values.
        inputs = event._metadata["inputs"]
        event._metadata["inputs"] = {
            k: json.dumps(v) if isinstance(v, list) else v for k, v in inputs.items()
        }
        return [_model_name(event)]


class Respond(storey.MapClass):  # type: ignore[misc]
    async def do(self, event: Any) -> Any:
        if inspect.isawaitable(event.body):
            event.body = await event.body
        elif selected := getattr(event, "_metadata", {}).get("selected_models"):
            has_several = len(self.context.root[_REMOTE].class_args["models"]) > 1
            result = event.body[selected[0]] if has_several else event.body
            event.body = response(self.context, failure) if (failure := _failure(result)) else result
        return event


def _branch(function: Any, name: str, new: Any) -> Any:
    flow = function.spec.graph
    if name not in flow.steps:
        flow.add_step(new, name, after=_DISPATCH)
        flow[_RESPOND].after_step(name)
    return flow[name]


def _model_name(event: Any) -> str | None:
    with suppress(ServingError):
        return routes.find(event.method, event.path)[1]
    return event.body.get("model") if event.path == "/" and isinstance(event.body, dict) else None


def _failure(result: Any) -> Reply | None:
    match result:
        case {"error": dict(error), "status": int(status), "headers": dict(headers)}:  # from a `RemoteModel`
            return Reply({"error": error}, status, headers)
        case {"error": str(exception)} if len(result) == 1:  # of any other model's, MLRun keeps only the text
            kind, found = exception.partition(":")[0], re.search(r"Error code: (\d{3})", exception)
            status = int(found[1]) if found else _STATUSES.get(kind, 500)
            # An upstream's message can quote the key, which is not known here.
            return Reply.of(UpstreamError(kind if found else exception, status))
    return None
