"""Sharing NumPy's work among the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from genai_serving.system import machine

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds some blocks of weights, and more would only wait for the GIL.
_MOST_THREADS = 8


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(min(machine.usable_cores(), _MOST_THREADS), "genai-prepare") as pool:
        return list(pool.map(work, items))
