"""Bounding the memory of the bodies that are being read."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from genai_serving.core.errors import StalledError

_AT_ONCE = 8
# An upload keeps its turn from others for as long as it brings this many bytes in this many seconds.
_LEAST_BYTES, _SECONDS = 2**16, 1
_POLL_SECONDS = 0.02


class Uploads:
    """A few large bodies are read at once, and the others wait in their sockets."""

    def __init__(self) -> None:
        # For each that has a turn, when it last made progress.
        self._turns: dict[asyncio.Timeout, float] = {}

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Callable[[int], None]]:
        """Yields a function to call with the body's size so far. A lost turn is a `StalledError`."""
        await self._until_one_is_free()
        counted = 0

        def progress(size: int) -> None:
            nonlocal counted
            if size >= counted + _LEAST_BYTES and lease in self._turns:
                self._turns[lease], counted = time.monotonic(), size

        try:
            async with asyncio.timeout(None) as lease:
                self._turns[lease] = time.monotonic()
                yield progress
        except TimeoutError:
            raise StalledError("the body came too slowly while others were waiting: send it again") from None
        finally:
            self._turns.pop(lease, None)

    async def _until_one_is_free(self) -> None:
        while len(self._turns) >= _AT_ONCE:
            slowest = min(self._turns, key=self._turns.__getitem__)
            if time.monotonic() - self._turns[slowest] > _SECONDS:
                del self._turns[slowest]
                slowest.reschedule(0)
            else:
                await asyncio.sleep(_POLL_SECONDS)
