"""Running several pieces of one request side by side, so that a failure in one stops the rest."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable, Sequence
from contextlib import aclosing
from typing import TypeVar

T = TypeVar("T")

# Thousands of first steps in one turn of the event loop would keep other requests waiting.
_STARTED_AT_ONCE = 64


async def all_of(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    tasks: list[asyncio.Future[T]] = []
    try:
        for awaitable in awaitables:
            tasks.append(asyncio.ensure_future(awaitable))
            if len(tasks) % _STARTED_AT_ONCE == 0:
                await asyncio.sleep(0)
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def merged(streams: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
    """Their items as they come."""
    return streams[0] if len(streams) == 1 else _merged(streams)


async def _merged(streams: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
    arrivals: asyncio.Queue[tuple[T] | None] = asyncio.Queue()

    async def drain(stream: AsyncGenerator[T, None]) -> None:
        async with aclosing(stream):
            async for item in stream:
                arrivals.put_nowait((item,))

    draining = asyncio.create_task(all_of(map(drain, streams)))
    draining.add_done_callback(lambda _: arrivals.put_nowait(None))
    try:
        while arrival := await arrivals.get():
            yield arrival[0]
        await draining
    finally:
        draining.cancel()
        await asyncio.gather(draining, return_exceptions=True)


async def as_stream(*items: T) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
