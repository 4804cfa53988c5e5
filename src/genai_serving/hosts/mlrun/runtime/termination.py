"""Ending a function without dropping the requests in flight."""

import inspect
from typing import Any

from genai_serving.service.registry import Service


def drain_on_termination(context: Any, server: Any, service: Service) -> None:
    """Call it on a request. MLRun's own callback, which is set last at the start, knows only the graph."""

    async def terminate() -> None:
        await service.drain()
        await end_graph(server)

    if set_callback := getattr(getattr(context, "platform", None), "set_termination_callback", None):
        set_callback(terminate)


async def end_graph(server: Any) -> None:
    if server.graph.supports_termination() and inspect.isawaitable(ending := server.wait_for_completion()):
        await ending
