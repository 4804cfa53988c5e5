"""What a graph needs so that its requests overlap, end early and fail under their own status."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import mlrun
from mlrun.serving import ModelRunnerStep, RouterStep

from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.compat import storey as storey_compat
from genai_serving.hosts.mlrun.runtime import threads
from genai_serving.hosts.mlrun.runtime.inventory import Inventory
from genai_serving.hosts.mlrun.runtime.passage import Passage, following
from genai_serving.hosts.mlrun.runtime.place import Hosted, Place
from genai_serving.hosts.mlrun.runtime.responses import RESPONSES
from genai_serving.hosts.mlrun.runtime.router import refuse_data_url
from genai_serving.hosts.mlrun.runtime.runner_step import RunnerStep
from genai_serving.hosts.mlrun.runtime.stream_step import StreamStep
from genai_serving.service.registry import Service

Step = Callable[..., Any]


def wire(server: Any, inventory: Inventory, service: Service) -> None:
    graph, source = server.graph, mlrun_compat.source_of(server.graph)
    for place in inventory.places:
        if isinstance(place.model, Hosted):
            place.model.place = place
    for name, step in inventory.steps.items():
        places = {place for place in inventory.places if place.holder is step}
        own = mlrun_compat.object_of(step)
        if isinstance(step, RouterStep):
            _guard_router(own, server)
        if isinstance(step, ModelRunnerStep):
            if places:
                RunnerStep(step, places, service, has_handler=bool(step.on_error or graph.on_error))
        elif any(isinstance(place.model, Hosted) for place in places) or isinstance(own, StreamStep):
            _wire_waiting_step(step, places, is_async=bool(source))
        if source and step.async_object and name not in inventory.system:
            storey_compat.wrap_entry(step.async_object, _entering)
    if source:
        # A stream's events keep their order. A batch job's have no trigger.
        storey_compat.overlap_events(
            source, lambda event: bool(Passage.of(event)) or not hasattr(event, "trigger")
        )
    graph.run = partial(_noting_failure, graph.run if source else threads.taking_turns(graph.run))


def _guard_router(router: Any, server: Any) -> None:
    if hasattr(router, "parse_event"):
        router.parse_event = partial(refuse_data_url, router.parse_event)
        if not server.context.is_mock and not (server.track_models and mlrun.mlconf.dbpath):
            mlrun_compat.stop_asking_about_monitoring(router)


def _wire_waiting_step(step: Any, places: set[Place], *, is_async: bool) -> None:
    def in_thread(handler: Step) -> Step:
        in_turn = threads.taking_turns(partial(_holding, places, handler))

        async def run(event: Any, **options: Any) -> Any:
            return await threads.in_thread(in_turn, event, **options)

        return run

    if is_async:
        storey_compat.wrap_function(step.async_object, in_thread)
    else:
        mlrun_compat.wrap_handler(step, lambda handler: partial(_holding, places, handler))


def _holding(places: set[Place], handler: Step, event: Any, *arguments: Any, **options: Any) -> Any:
    passage = Passage.of(event)
    if passage and _is_answered(event, passage):
        event.terminated = True
        return event
    with passage.answered_by(places) if passage else nullcontext():
        return handler(event, *arguments, **options)


def _entering(enter: storey_compat.Handler) -> storey_compat.Handler:
    """As in a synchronous flow, an event that has its answer or has failed passes no further step."""

    async def entering(event: Any) -> Any:
        passage = Passage.of(event)
        if passage and (passage.failure or _is_answered(event, passage)):
            return await storey_compat.respond_now(event)
        with following(passage):
            return await enter(event)

    return entering


def _is_answered(event: Any, passage: Passage) -> bool:
    """A response that holds a model's answer is not the last word, since later steps must see that."""
    is_response = isinstance(getattr(event, "body", None), RESPONSES)
    return getattr(event, "terminated", False) or (is_response and not passage.has_reached_model)


def _noting_failure(run: Step, event: Any, **options: Any) -> Any:
    """MLRun's server keeps only the text of what a step raises."""
    try:
        return run(event, **options)
    except Exception as failure:
        if passage := Passage.of(event):
            passage.failure = passage.failure or failure
        raise
