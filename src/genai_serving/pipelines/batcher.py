"""Running the inputs of concurrent requests together, in threads of the model's own."""

import asyncio
import queue
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from genai_serving.core.batches import gather_inputs

# A pass costs about as much as this many tokens more, so a batch may take on that much padding.
_PASS_COST = 24
# A larger batch no longer fits the CPU's cache, and holds up the requests behind it.
_BATCH_TOKENS = 448
# A GPU is idle on so few tokens. This factor has not been tuned.
_GPU_SCALE = 32
# How many waiting inputs are compared by length at a time.
_WINDOW = 512


@dataclass(eq=False)
class Item:
    """An input that is ready for the model."""

    payload: Any
    tokens: int = 0
    # Only items with equal keys share a batch.
    key: Hashable = None
    done: Future["Result"] = field(default_factory=Future)

    @property
    def size(self) -> int:
        """An image or a recording is a CPU's whole batch."""
        return self.tokens or _BATCH_TOKENS


class Result(NamedTuple):
    output: Any
    tokens: int


class Batcher:
    """It never waits for a batch to fill: the oldest input goes next, with those of a similar length.

    A lone batch gets every core. Under load, two lanes get half each, which wastes less on waiting.
    """

    def __init__(
        self,
        prepare: Callable[[Any], Item],
        run: Callable[[list[Item]], list[Any]],
        max_batch: int,
        *,
        on_cpu: bool,
    ) -> None:
        self._prepare, self._run, self._max_batch = prepare, run, max_batch
        self._arrivals: queue.SimpleQueue[tuple[Any, Future[Result]]] = queue.SimpleQueue()
        self._ready: list[Item] = []
        scale = 1 if on_cpu else _GPU_SCALE
        self._most_padding, self._most_tokens = scale * _PASS_COST, scale * _BATCH_TOKENS
        cores = torch.get_num_threads()
        self._lanes = [_thread_with(cores // 2) for _ in range(2 if on_cpu and cores > 1 else 0)]
        self._running: dict[Future[None], ThreadPoolExecutor] = {}
        # It comes last, since the last count that was set is also the default for other new threads.
        self.thread = _thread_with(cores)

    @property
    def waiting(self) -> int:
        return len(self._ready) + self._arrivals.qsize()

    async def submit(self, field: str, inputs: Sequence[Any]) -> list[Result]:
        """Callable from any event loop. If one input fails, the request's others are dropped."""
        futures: list[Future[Result]] = [Future() for _ in inputs]
        for arrival in zip(inputs, futures, strict=True):
            self._arrivals.put(arrival)
        self.thread.submit(self._work)
        return await gather_inputs(field, list(map(asyncio.wrap_future, futures)))

    def _work(self) -> None:
        while self._ready or not self._arrivals.empty():
            free = self._free_lanes()
            self._take_arrivals()
            if not (batch := self._next_batch()):
                continue
            if free and (self._ready or self._running):
                self._running[free[0].submit(self._finish, batch)] = free[0]
            else:
                self._finish(batch)

    def _free_lanes(self) -> list[ThreadPoolExecutor]:
        if len(self._running) == len(self._lanes):
            wait(self._running, return_when=FIRST_COMPLETED)
        self._running = {work: lane for work, lane in self._running.items() if not work.done()}
        return [lane for lane in self._lanes if lane not in self._running.values()]

    def _take_arrivals(self) -> None:
        while self._has_room() and not self._arrivals.empty():
            given, done = self._arrivals.get()
            try:
                if not done.cancelled():
                    self._ready.append(self._prepare(given))
                    self._ready[-1].done = done
            except Exception as error:
                if done.set_running_or_notify_cancel():
                    done.set_exception(error)

    def _has_room(self) -> bool:
        """Decoded media are large, and have no tokens by which to compare them."""
        is_media = self._ready and not self._ready[0].tokens
        return len(self._ready) < (2 * self._most_tokens // _BATCH_TOKENS if is_media else _WINDOW)

    def _next_batch(self) -> list[Item]:
        if not self._ready:
            return []
        oldest = self._ready[0]
        batch: list[Item] = []
        longest = tokens = 0
        alike = (item for item in self._ready if item.key == oldest.key)
        for item in sorted(alike, key=lambda item: abs(item.tokens - oldest.tokens)):
            places = (len(batch) + 1) * max(longest, item.size)
            if batch and (
                places > min(self._most_tokens, tokens + item.size + self._most_padding)
                or len(batch) == self._max_batch
            ):
                break
            batch.append(item)
            longest, tokens = max(longest, item.size), tokens + item.size
        self._ready = [item for item in self._ready if item not in batch]
        return [item for item in batch if item.done.set_running_or_notify_cancel()]

    def _finish(self, batch: list[Item]) -> None:
        try:
            outputs = list(zip(batch, self._run(batch), strict=True))
        except Exception as error:
            if len(batch) == 1:
                batch[0].done.set_exception(error)
                return
            for item in batch:  # so that one bad input fails alone
                self._finish([item])
            return
        for item, output in outputs:
            item.done.set_result(Result(output, item.tokens))


def _thread_with(cores: int) -> ThreadPoolExecutor:
    """torch keeps a count for each thread, which starts from the default when it is first read."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="genai-pipeline")
    thread.submit(lambda: (torch.get_num_threads(), torch.set_num_threads(cores))).result()
    return thread
