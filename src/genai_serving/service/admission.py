"""Counting what is in flight, so that a full queue refuses at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from genai_serving.core.errors import OverloadedError


class Allowance:
    """A count of what is in flight, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.used = 0

    @contextmanager
    def take(self, amount: int, limit: int, refusal: str) -> Iterator[None]:
        """The one that crosses the limit is let in, so that none is too large ever to be."""
        with self._lock:
            if self.used >= limit:
                raise OverloadedError(refusal)
            self.used += amount
        try:
            yield
        finally:
            with self._lock:
                self.used -= amount
