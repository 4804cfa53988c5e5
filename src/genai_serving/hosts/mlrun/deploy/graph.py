"""One flow for every kind of model, with a router beside a `ModelRunnerStep`."""

import asyncio
from collections.abc import Iterator
from typing import Any

from mlrun.serving import ModelRouter, ModelRunnerStep, RouterStep

from genai_serving.hosts.mlrun.runtime import steps
from genai_serving.hosts.mlrun.runtime.steps import DISPATCH, LOCAL, REMOTE, RESPOND


def set_graph(function: Any) -> None:
    flow = function.set_topology("flow", engine="async", exist_ok=True)
    flow.add_step(f"{steps.__name__}.Dispatch", DISPATCH, full_event=True)
    flow.add_step(f"{steps.__name__}.Respond", RESPOND, after=DISPATCH, full_event=True).respond()


def router_step(function: Any) -> Any:
    """The step that `function.add_model` adds to. MLRun refuses an empty one, so it is made on demand."""
    return _branch(function, LOCAL, RouterStep(name=LOCAL))


def remote_step(function: Any) -> Any:
    """The function's `ModelRunnerStep`, made on demand."""
    step = ModelRunnerStep(
        name=REMOTE, model_runner_selector=f"{steps.__name__}.Selector", raise_exception=False
    )
    return _branch(function, REMOTE, step)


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
    is_last = router.next == [RESPOND] if router._parent else not router.context.is_mock
    return is_last and asyncio._get_running_loop() is not None


def _branch(function: Any, name: str, new: Any) -> Any:
    flow = function.spec.graph
    if name not in flow.steps:
        flow.add_step(new, name, after=DISPATCH)
        flow[RESPOND].after_step(name)
    return flow[name]
