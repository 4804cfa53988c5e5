"""Working on a request's several inputs, so that a failure says which one it is about."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import TypeVar

from genai_serving.core.concurrency import all_of, merged
from genai_serving.core.errors import ServingError

T = TypeVar("T")
Result = TypeVar("Result")


def map_inputs(field: str, function: Callable[[T], Result], inputs: Sequence[T]) -> list[Result]:
    results = []
    for index, each in enumerate(inputs):
        with _naming(field, index, len(inputs)):
            results.append(function(each))
    return results


async def gather_inputs(field: str, work: Sequence[Awaitable[T]]) -> list[T]:
    """A failure in one stops the rest."""

    async def named(index: int) -> T:
        with _naming(field, index, len(work)):
            return await work[index]

    return await all_of(map(named, range(len(work))))


def merge_inputs(
    field: str, streams: Sequence[AsyncGenerator[T, None]]
) -> AsyncGenerator[tuple[int, T], None]:
    """Their items as they come, each with its input's index."""

    async def numbered(index: int) -> AsyncGenerator[tuple[int, T], None]:
        with _naming(field, index, len(streams)):
            async with aclosing(streams[index]) as items:
                async for item in items:
                    yield index, item

    return merged(list(map(numbered, range(len(streams)))))


@contextmanager
def _naming(field: str, index: int, count: int) -> Iterator[None]:
    try:
        yield
    except ServingError as error:
        if count > 1 and error.status in (400, 500):  # the others are about the whole request
            error.args = (f"{field}.{index}: {error}",)
        raise
