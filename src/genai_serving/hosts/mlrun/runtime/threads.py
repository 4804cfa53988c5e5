"""MLRun's routers, model servers and synchronous flows cannot await, so they wait for a model in threads."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

# They start on demand, and the models' queues bound how many do.
_pool = ThreadPoolExecutor(4096, thread_name_prefix="genai-request")
_thread = threading.local()


async def in_thread(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    call = partial(contextvars.copy_context().run, function, *arguments, **options)
    return await asyncio.get_running_loop().run_in_executor(_pool, call)


def on_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """For plain code that holds up an event loop, which therefore cannot be given the work."""
    return _pool.submit(contextvars.copy_context().run, asyncio.run, work).result()


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def taking_turns(function: Callable[..., T]) -> Callable[..., T]:
    """Steps and models that were written for one request at a time still get one at a time."""
    turn = threading.Lock()

    def in_turn(*arguments: Any, **options: Any) -> T:
        with turn:
            _thread.turn = turn
            try:
                return function(*arguments, **options)
            finally:
                _thread.turn = None

    return in_turn


@contextmanager
def out_of_turn() -> Iterator[None]:
    """Lets other requests have their turn meanwhile."""
    turn, _thread.turn = getattr(_thread, "turn", None), None
    if turn:
        turn.release()
    try:
        yield
    finally:
        if turn:
            turn.acquire()
        _thread.turn = turn
