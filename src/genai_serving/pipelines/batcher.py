"""Running the inputs of concurrent requests together, in a thread of the model's own."""

import asyncio
import queue
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from genai_serving.concurrency import all_of

# A pass costs about as much as this many tokens more, so a batch may take on that much padding.
_PASS_COST = 48
# A larger batch is no quicker for each token, and holds up the requests behind it.
_BATCH_TOKENS = 1536
# How many waiting inputs are sorted by length at a time.
_ROUND = 512


@dataclass(eq=False)
class Item:
    """An input that is ready for the model."""

    payload: Any
    tokens: int = 0
    # Only items with equal keys share a batch.
    key: Hashable = None
    result: Any = None
    _done: Future["Item"] = field(default_factory=Future)


class Batcher:
    """It never waits for a batch to fill: whatever arrived during one round makes up the next."""

    def __init__(
        self, prepare: Callable[[Any], Item], run: Callable[[list[Item]], list[Any]], max_batch: int
    ) -> None:
        self._prepare, self._run, self._max_batch = prepare, run, max_batch
        self._waiting: queue.SimpleQueue[tuple[Any, Future[Item]]] = queue.SimpleQueue()
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="genai-pipeline")

    async def submit(self, inputs: Sequence[Any]) -> list[Item]:
        """Callable from any event loop. If one input fails, the request's others are dropped."""
        futures: list[Future[Item]] = [Future() for _ in inputs]
        for waiting in zip(inputs, futures, strict=True):
            self._waiting.put(waiting)
        for _ in range(0, len(inputs), _ROUND):
            self.thread.submit(self._round)
        return await all_of(map(asyncio.wrap_future, futures))

    def _round(self) -> None:
        groups = defaultdict(list)
        for _ in range(min(self._waiting.qsize(), _ROUND)):
            given, done = self._waiting.get()
            try:
                if not done.cancelled():
                    item = self._prepare(given)
                    item._done = done
                    groups[item.key].append(item)
            except Exception as error:
                if done.set_running_or_notify_cancel():
                    done.set_exception(error)
        for group in groups.values():
            for batch in self._by_length(group):
                if wanted := [item for item in batch if item._done.set_running_or_notify_cancel()]:
                    self._finish(wanted)

    def _by_length(self, items: list[Item]) -> Iterator[list[Item]]:
        batch: list[Item] = []
        for item in sorted(items, key=lambda item: item.tokens):
            padding = sum(item.tokens - other.tokens for other in batch)
            is_full = len(batch) == self._max_batch or (len(batch) + 1) * item.tokens > _BATCH_TOKENS
            if batch and (is_full or padding > _PASS_COST):
                yield batch
                batch = []
            batch.append(item)
        yield batch

    def _finish(self, batch: list[Item]) -> None:
        try:
            for item, result in zip(batch, self._run(batch), strict=True):
                item.result = result
        except Exception as error:
            if len(batch) == 1:
                batch[0]._done.set_exception(error)
                return
            for item in batch:  # so that one bad input fails alone
                self._finish([item])
            return
        for item in batch:
            item._done.set_result(item)
