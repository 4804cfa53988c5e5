"""The private names of storey, which runs MLRun's asynchronous flows."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from storey.dtypes import _termination_obj

Handler = Callable[[Any], Awaitable[Any]]


def overlap_events(source: Any, may_overlap: Callable[[Any], bool]) -> None:
    """A source awaits one event at a time, so no batch would ever form. Now it starts each as a task."""
    pass_on, running = source._do_downstream, set[asyncio.Task[Any]]()

    async def start(event: Any) -> Any:
        if event is _termination_obj:
            await asyncio.gather(*running, return_exceptions=True)
        if event is _termination_obj or not may_overlap(event):
            return await pass_on(event)
        running.add(task := asyncio.create_task(pass_on(event)))
        task.add_done_callback(running.discard)
        return None

    source._do_downstream = start


def wrap_entry(step: Any, wrap: Callable[[Handler], Handler]) -> None:
    """The handler takes an event through the step and all that follow it."""
    step._do_and_recover = wrap(step._do_and_recover)


def wrap_function(step: Any, wrap: Callable[[Any], Handler]) -> None:
    """For a `Map`, which MLRun makes of any step that is not storey's own."""
    step._fn = wrap(step._fn)


async def respond_now(event: Any) -> None:
    """Hands the event's body to its caller, as the flow's last step would."""
    if event._awaitable_result and inspect.isawaitable(
        sent := event._awaitable_result._set_result(event.body)
    ):
        await sent


def is_running(source: Any) -> bool:
    return not source._is_terminated


def before_joining_threads(callback: Callable[[], None]) -> None:
    """At exit Python waits for a mock server's flow thread, and only then calls what `atexit` has."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]


def run(model: Any, event: Any) -> Any:
    """A model's result and its timing, as a `ModelRunnerStep` expects them."""
    return model._run(event.body, event.path)


async def run_async(model: Any, event: Any) -> Any:
    return await model._async_run(event.body, event.path)
