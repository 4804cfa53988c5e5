"""A function's life under Nuclio's asynchronous wrapper: its start, its streams and its end."""

import inspect
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import aclosing
from typing import Any

from genai_serving.core.errors import NotReadyError
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.compat import nuclio as nuclio_compat
from genai_serving.hosts.mlrun.compat import storey as storey_compat
from genai_serving.service.registry import Service
from genai_serving.system.logs import log

# The function's parameter for how long its start waits for the models. Older Nuclio gives up after 30 s.
INIT_SECONDS, DEFAULT_INIT_SECONDS = "genai_serving_init_seconds", 20
_WATCH_SECONDS = 1


class Replica:
    """Elsewhere, as in a mock server, its models load at once and nothing watches them."""

    def __init__(self, server: Any, service: Service) -> None:
        self._server, self._service = server, service
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="genai-loader")
        self.loading: list[Future[None]] = []
        wrapper = nuclio_compat.async_wrapper(server.context)
        self.is_under_nuclio = wrapper is not None
        self._init_ends = time.monotonic() + server.context.get_param(INIT_SECONDS, DEFAULT_INIT_SECONDS)
        if server.context.is_mock:
            storey_compat.before_joining_threads(self._end_quietly)
        if self.is_under_nuclio:
            if not nuclio_compat.unpack_events_apart(wrapper):
                log.warning("This Nuclio is unknown to us: check that it takes large bodies at once")
            threading.Thread(target=self._watch, name="genai-watch", daemon=True).start()

    def load(self, load: Callable[[], None], *, waits: bool = True) -> None:
        """What has not loaded by the end of the start goes on loading, and requests wait for it."""
        if waits and not self.is_under_nuclio:
            return load()
        self.loading.append(loading := self._loader.submit(load))
        if waits and wait([loading], max(0, self._init_ends - time.monotonic())).done:
            loading.result()
        return None

    def check_loaded(self) -> None:
        if not all(loading.done() for loading in self.loading):
            raise NotReadyError("the models are still loading")
        if failure := self._load_failure():
            raise NotReadyError(str(failure))

    def drain_on_termination(self, nuclio_context: Any) -> None:
        """Call it on a request. MLRun sets its own callback last at the start, which knows only the graph."""

        async def terminate() -> None:
            await self._service.drain()
            await self.end_graph()

        if platform := getattr(nuclio_context, "platform", None):
            platform.set_termination_callback(terminate)

    async def end_graph(self) -> None:
        if self._is_running() and inspect.isawaitable(ending := self._server.wait_for_completion()):
            await ending

    def _is_running(self) -> bool:
        source = mlrun_compat.source_of(self._server.graph)
        return bool(source) and storey_compat.is_running(source)

    def _end_quietly(self) -> None:
        """A mock server's flow would keep a script from ever exiting."""
        if self._is_running():
            graph = self._server.graph
            for step in [
                mlrun_compat.source_of(graph),
                *(step.async_object for step in graph.steps.values()),
            ]:
                if hasattr(step, "logger"):
                    step.logger = None  # a test runner has closed its stream by now
            graph.wait_for_completion()

    def _load_failure(self) -> BaseException | None:
        return next(filter(None, (each.exception() for each in self.loading if each.done())), None)

    def _watch(self) -> None:
        """Nuclio's probes never ask our `/health`, but it does replace a wrapper that has exited."""
        while self._service.is_healthy and not self._load_failure():
            time.sleep(_WATCH_SECONDS)
        log.error("Exiting, to be replaced: %s", self._load_failure() or "a model's engine has stopped")
        time.sleep(_WATCH_SECONDS)  # for the requests in flight to get their 503
        os._exit(1)


async def with_two_frames(frames: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Older Nuclio never ends a stream of one frame. A blank line means nothing to a reader of events."""
    count = 0
    async with aclosing(frames):
        async for frame in frames:
            count += 1
            yield frame
    for _ in range(count, 2):
        yield b"\n"
