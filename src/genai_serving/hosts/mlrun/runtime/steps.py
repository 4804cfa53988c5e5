"""Our own steps in the flow: dispatch by name, select within the `ModelRunnerStep`, respond."""

import asyncio
import inspect
import json
import re
import threading
from contextlib import suppress
from typing import Any

import storey
from mlrun.serving import ModelRunnerSelector
from storey.dtypes import _termination_obj

from genai_serving.core.errors import NotFoundError, ServingError, UpstreamError
from genai_serving.hosts.mlrun.runtime.responses import error_response, response
from genai_serving.protocols import routes
from genai_serving.protocols.wire import Reply

DISPATCH, LOCAL, REMOTE, RESPOND = "dispatch", "local", "remote", "respond"
_STATUSES = {"APITimeoutError": 504, "APIConnectionError": 502}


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
        if REMOTE in steps and name in steps[REMOTE].class_args["models"]:
            return [REMOTE]
        if LOCAL in steps and (event.path == "/" or event.path.startswith("/v2/")):
            return [LOCAL]
        event.body = error_response(self.context, NotFoundError(f"there is no route {event.path}"))
        return [RESPOND]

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
            running = [step.async_object for step in root.steps.values()]
            for step in filter(None, [root._async_flow, *running]):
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
            has_several = len(self.context.root[REMOTE].class_args["models"]) > 1
            result = event.body[selected[0]] if has_several else event.body
            event.body = response(self.context, failure) if (failure := _failure(result)) else result
        return event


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
