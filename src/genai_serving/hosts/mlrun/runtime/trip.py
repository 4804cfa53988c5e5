"""One event's trip through a graph, from any event loop."""

import inspect
from collections.abc import Callable
from typing import Any

from mlrun.serving.utils import is_event_like

from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.runtime import threads
from genai_serving.hosts.mlrun.runtime.passage import Passage, following
from genai_serving.hosts.mlrun.runtime.responses import as_refusal


async def through_graph(server: Any, run_server: Callable[[Any], Any], event: Any, passage: Passage) -> Any:
    """What the graph returns. A model's or a step's failure is raised, and cancelling stops the models."""

    async def run() -> Any:
        # Only a deployed asynchronous flow returns at once, with something to await.
        blocks = server.context.is_mock or not mlrun_compat.source_of(server.graph)
        with following(passage):
            result = await threads.in_thread(run_server, event) if blocks else run_server(event)
        return await result if inspect.isawaitable(result) else result

    passage.attach(event)
    try:
        result = await (passage.admitted.in_time(run()) if passage.admitted else run())
    except BaseException as failure:
        passage.leave()
        if not isinstance(failure, Exception):
            raise
        passage.failure = passage.failure or failure
    finally:
        passage.admitted = None  # a flow with no responder goes on, but its place in the queue is gone
    if passage.failure:
        raise as_refusal(passage.failure) from None
    return result.body if is_event_like(result) else result
