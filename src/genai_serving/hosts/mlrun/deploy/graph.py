"""One flow for every kind of model, with a router beside a `ModelRunnerStep`."""

from collections.abc import Iterator
from typing import Any

from mlrun.serving import ModelRunnerStep, RouterStep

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


def step_before(function: Any, class_name: Any = None, name: str | None = None, **options: Any) -> Any:
    """Adds a step before every model of the project's function, and after those added earlier.

    The arguments are those of MLRun's `add_step`.
    """
    return function.spec.graph.add_step(class_name, name, before=DISPATCH, **options)


def step_after(function: Any, class_name: Any = None, name: str | None = None, **options: Any) -> Any:
    """Adds a step after every model of the project's function, and after those added earlier."""
    (last,) = (step for step in function.spec.graph.steps.values() if getattr(step, "responder", False))
    last.responder = False
    return function.spec.graph.add_step(class_name, name, after=last.name, **options).respond()


def steps_of(step: Any) -> Iterator[Any]:
    yield step
    for child in step.get_children():
        yield from steps_of(child)


def _branch(function: Any, name: str, new: Any) -> Any:
    flow = function.spec.graph
    if name not in flow.steps:
        flow.add_step(new, name, after=DISPATCH)
        flow[RESPOND].after_step(name)
    return flow[name]
