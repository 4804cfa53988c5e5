"""Calling the asynchronous core from plain code, whether or not its thread runs an event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Iterator
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def wait_for(awaitable: Awaitable[T]) -> T:
    async def awaited() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(awaited(), _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def iterate(items: AsyncGenerator[T, None]) -> Iterator[T]:
    try:
        while (item := wait_for(anext(items, None))) is not None:
            yield item
    finally:
        asyncio.run_coroutine_threadsafe(items.aclose(), _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="genai-loop", daemon=True).start()
    return loop
