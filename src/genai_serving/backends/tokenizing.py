"""Tokenising off the event loop, so that no request waits for another's long or many texts."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from genai_serving.core.requests import Prompt, texts_of
from genai_serving.core.rota import Rota

T = TypeVar("T")

# Either takes up to about a tenth of a second.
_LONG_CHARACTERS, _LONG_TOKENS = 30_000, 100_000
# A chat template takes as long over a message as a tokenizer over this many characters.
_MESSAGE_CHARACTERS = 30


class Tokenizing:
    """One thread for short prompts and one for long ones. In each, requests take turns."""

    def __init__(self) -> None:
        self._short, self._long = _Lane(), _Lane()

    async def run(self, work: Callable[[], T], prompt: Prompt, owner: Hashable = None) -> T:
        """`prompt` is what `work` will read."""
        return await asyncio.wrap_future((self._long if is_long(prompt) else self._short).submit(work, owner))


def is_long(prompt: Prompt) -> bool:
    if isinstance(prompt, list):
        return len(prompt) > _LONG_TOKENS
    return sum(len(text) + _MESSAGE_CHARACTERS for text in texts_of(prompt)) > _LONG_CHARACTERS


class _Lane:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="genai-tokenizer")
        self._lock = threading.Lock()
        self._waiting: Rota[tuple[Callable[[], Any], Future[Any]]] = Rota()

    def submit(self, work: Callable[[], T], owner: Hashable) -> Future[T]:
        with self._lock:
            self._waiting.add((work, done := Future[T]()), owner)
        self._thread.submit(self._run_next)
        return done

    def _run_next(self) -> None:
        with self._lock:
            work, done = self._waiting.pop()
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except BaseException as error:  # a panic in the tokenizer is no `Exception`
                done.set_exception(error)
