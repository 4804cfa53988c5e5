"""Our part in a `ModelRunnerStep`, the project's or a user's own."""

import asyncio
import copy
import re
from collections.abc import Awaitable
from typing import Any

import storey
from mlrun.serving.states import LLModel
from mlrun.utils.helpers import get_data_from_path, set_data_by_path

from genai_serving.core.errors import ServingError, UpstreamError
from genai_serving.core.requests import Json
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.compat import storey as storey_compat
from genai_serving.hosts.mlrun.runtime import threads
from genai_serving.hosts.mlrun.runtime.errands.relay import RelayErrand
from genai_serving.hosts.mlrun.runtime.inventory import stock_provider
from genai_serving.hosts.mlrun.runtime.passage import Passage, admission
from genai_serving.hosts.mlrun.runtime.place import Hosted, Place
from genai_serving.hosts.mlrun.runtime.responses import as_refusal
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.wire import Reply, as_serving_error
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

_STATUSES = {"APITimeoutError": 504, "APIConnectionError": 502}
_IN_PROCESSES = ("process_pool", "dedicated_process")


class RunnerStep:
    def __init__(self, step: Any, places: set[Place], service: Service, *, has_handler: bool) -> None:
        self._places, self._service = {place.name: place for place in places}, service
        self._has_handler = has_handler
        self._mechanisms = step.async_object.execution_mechanism_by_runnable_name
        executor = step.async_object.runnable_executor
        self._run_as_stock, executor.run_executor = executor.run_executor, self._start

    def _start(self, runnable: Any, event: Any, **options: Any) -> Awaitable[Any]:
        if not (passage := Passage.of(event)):
            return self._run_as_stock(runnable=runnable, event=event, **options)  # type: ignore[no-any-return]
        options["runnables_encountered"] = set(
            options["runnables_encountered"]
        )  # the step adds to it meanwhile
        return asyncio.ensure_future(self._run(self._places[runnable.name], event, passage, options))

    async def _run(self, place: Place, event: Any, passage: Passage, options: Json) -> Any:
        selected = mlrun_compat.runner_metadata(event).get("selected_models") or list(self._places)
        is_wanted = place is passage.wanted or (len(selected) == 1)
        with passage.answered_by({place} if is_wanted else set()):
            result = await self._execute(place, event, passage, options)
        # A user's steps may be there to handle the failure of a model of another kind.
        is_ours_to_report = is_wanted and (isinstance(place.model, LLModel) or place.is_last)
        if is_ours_to_report and (failure := failure_in(getattr(result, "data", None))):
            if self._has_handler:
                raise failure
            passage.failure = failure  # and the event goes on, for model monitoring to record it
        return result

    async def _execute(self, place: Place, event: Any, passage: Passage, options: Json) -> Any:
        model, mechanism = place.model, self._mechanisms[place.name]
        has_errand = isinstance(passage.errand_at(place), RelayErrand)
        own = copy.copy(event)
        if has_errand and stock_provider(model):
            own.body = copy.deepcopy(event.body)
            return await storey_compat.run_async(_StandIn(place, self._service.models[place.name]), own)
        if not isinstance(model, Hosted) or mechanism == "asyncio":
            return await self._run_as_stock(runnable=model, event=event, **options)
        if mechanism in _IN_PROCESSES and not has_errand:
            with admission(model.served, event.body):
                return await self._run_as_stock(runnable=model, event=event, **options)
        # The step's own pool has one thread for each model, and another process could not stream to us.
        own.body = copy.deepcopy(event.body)
        return await threads.in_thread(storey_compat.run, model, own)


class _StandIn(storey.ParallelExecutionRunnable):  # type: ignore[misc]
    """MLRun's own `LLModel` knows only its prompt artifact, and none of the OpenAI routes."""

    def __init__(self, place: Place, served: Model) -> None:
        super().__init__(place.name)
        self._place, self._served = place, served

    async def run_async(self, body: Any, path: str, origin_name: str | None = None) -> Any:
        passage = Passage.of()
        assert passage
        try:
            return await passage.call(run_errand(passage, self._place, self._served, body))
        except Exception as failure:
            return as_body(as_serving_error(failure))


async def run_errand(passage: Passage, place: Place, served: Model, body: Any) -> Json:
    errand = passage.errand
    assert isinstance(errand, RelayErrand)
    body, (input_path, result_path) = read_json(body), mlrun_compat.paths_of(place.model)
    fields = body if errand.is_infer else read_json(get_data_from_path(input_path, body))
    with admission(served, body) as model:
        passage.has_text = errand.has_text
        # A whole reply is filtered whole, and then stays the upstream's own unless it changes.
        live = passage.go_live(place) if place.is_last or errand.streams else None
        set_data_by_path(result_path, body, await passage.running(errand.run(model, fields, live), live))
    return dict(body)


def as_body(failure: Exception) -> Json:
    """Of an exception, the step would keep only the text."""
    reply = Reply.of(as_refusal(failure))
    return {**reply.body, "status": reply.status, "headers": dict(reply.headers)}


def failure_in(result: Any) -> ServingError | None:
    match result:
        case {"error": {"message": str(message)} as error, "status": int(status), "headers": dict(headers)}:
            failure = UpstreamError(message, status, headers)
            failure.kind, failure.code = error.get("type"), error.get("code")
            return failure
        case {"error": str(exception)} if len(result) == 1:  # from a model of any other class
            kind, found = exception.partition(":")[0], re.search(r"Error code: (\d{3})", exception)
            # An upstream's message can quote the key, which is not known here.
            return UpstreamError(
                kind if found else exception, int(found[1]) if found else _STATUSES.get(kind, 500)
            )
    return None
