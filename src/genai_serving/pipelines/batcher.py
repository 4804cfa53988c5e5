"""Running the inputs of concurrent requests together, in threads of the model's own."""

import asyncio
import queue
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from genai_serving.core.batches import gather_inputs
from genai_serving.core.errors import ClientLeftError
from genai_serving.core.rota import Rota

# A pass costs about as much as this many tokens more, so a batch may take on that much padding.
_PASS_COST = 24
# A larger batch no longer fits the CPU's cache, and holds up the requests behind it.
_BATCH_TOKENS = 448
# A GPU is idle on so few tokens. This factor has not been tuned.
_GPU_SCALE = 32
# How many waiting inputs are compared by length at a time.
_WINDOW = 512
# Several, so that a recording of a minute need not wait for one of an hour.
_LONG_AT_ONCE = 4

_running = threading.local()


class Result(NamedTuple):
    output: Any
    tokens: int


@dataclass(eq=False)
class _Ticket:
    given: Any
    # One for each request, which is set once that no longer waits.
    left: threading.Event
    done: Future[Result] = field(default_factory=Future)


@dataclass(eq=False)
class Item:
    """An input that is ready for the model."""

    payload: Any
    tokens: int = 0
    # Only items with equal keys share a batch.
    key: Hashable = None
    # Whether it would keep others waiting, as a long recording does. It then runs alone.
    is_long: bool = False
    ticket: _Ticket = field(init=False)

    @property
    def size(self) -> int:
        """An image or a recording is a CPU's whole batch."""
        return self.tokens or _BATCH_TOKENS


def stop_if_abandoned(*_: object) -> None:
    """A hook for a model's passes, which ends a batch that nobody waits for."""
    if (batch := getattr(_running, "batch", None)) and all(item.ticket.left.is_set() for item in batch):
        raise ClientLeftError


class Batcher:
    """It never waits for a batch to fill: requests take turns, and inputs of a similar length go along.

    A lone batch gets every core. Under load, two lanes get half each, which wastes less on waiting. Inputs
    that would keep the others waiting have threads of their own.
    """

    def __init__(
        self,
        prepare: Callable[[Any], Item],
        run: Callable[[list[Item]], list[Any]],
        max_batch: int,
        *,
        is_large: Callable[[Any], bool],
        on_cpu: bool,
    ) -> None:
        """`is_large` says whether an input may be slow to prepare. It is prepared twice unless it is long."""
        self._prepare, self._run, self._max_batch, self._is_large = prepare, run, max_batch, is_large
        self._arrivals: queue.SimpleQueue[_Ticket] = queue.SimpleQueue()
        self._unprepared: Rota[_Ticket] = Rota()
        self._ready: Rota[Item] = Rota()
        self._long: Rota[_Ticket] = Rota()
        self._long_lock = threading.Lock()
        scale = 1 if on_cpu else _GPU_SCALE
        self._most_padding, self._most_tokens = scale * _PASS_COST, scale * _BATCH_TOKENS
        cores = torch.get_num_threads()
        self._lanes = [_thread_with(cores // 2) for _ in range(2 if on_cpu and cores > 1 else 0)]
        self._in_lanes: dict[Future[None], ThreadPoolExecutor] = {}
        # It comes last, since the last count that was set is also the default for other new threads.
        self._thread = _thread_with(cores)
        self._long_threads = ThreadPoolExecutor(_LONG_AT_ONCE, "genai-pipeline-long")

    @property
    def waiting(self) -> int:
        return self._arrivals.qsize() + len(self._unprepared) + len(self._ready) + len(self._long)

    async def submit(self, field: str, inputs: Sequence[Any]) -> list[Result]:
        """Callable from any event loop. If one input fails, the request's others are dropped."""
        left = threading.Event()
        tickets = [_Ticket(given, left) for given in inputs]
        for ticket in tickets:
            (self._set_aside if self._is_large(ticket.given) else self._arrivals.put)(ticket)
        self._thread.submit(self._work)
        try:
            return await gather_inputs(field, [asyncio.wrap_future(ticket.done) for ticket in tickets])
        finally:
            left.set()

    def _work(self) -> None:
        while self._ready or self._unprepared or not self._arrivals.empty():
            free = self._free_lanes()
            self._take_arrivals()
            if not (batch := self._next_batch()):
                continue
            if free and (self._ready or self._in_lanes):
                self._in_lanes[free[0].submit(self._finish, batch)] = free[0]
            else:
                self._finish(batch)

    def _set_aside(self, ticket: _Ticket) -> None:
        with self._long_lock:
            self._long.add(ticket, ticket.left)
        self._long_threads.submit(self._work_on_long)

    def _work_on_long(self) -> None:
        with self._long_lock:
            ticket = self._long.pop()
        if (item := self._prepared(ticket)) and not item.is_long:
            self._arrivals.put(ticket)
            self._thread.submit(self._work)
        elif item and ticket.done.set_running_or_notify_cancel():
            self._finish([item])

    def _free_lanes(self) -> list[ThreadPoolExecutor]:
        if len(self._in_lanes) == len(self._lanes):
            wait(self._in_lanes, return_when=FIRST_COMPLETED)
        self._in_lanes = {work: lane for work, lane in self._in_lanes.items() if not work.done()}
        return [lane for lane in self._lanes if lane not in self._in_lanes.values()]

    def _take_arrivals(self) -> None:
        while not self._arrivals.empty():
            self._unprepared.add(ticket := self._arrivals.get(), ticket.left)
        while self._unprepared and self._has_room():
            item = self._prepared(ticket := self._unprepared.pop())
            if item and item.is_long:  # it is prepared again in its turn, and takes no memory until then
                self._set_aside(ticket)
            elif item:
                self._ready.add(item, ticket.left)

    def _prepared(self, ticket: _Ticket) -> Item | None:
        if ticket.done.cancelled():
            return None
        try:
            item = self._prepare(ticket.given)
        except Exception as error:
            if ticket.done.set_running_or_notify_cancel():
                ticket.done.set_exception(error)
            return None
        item.ticket = ticket
        return item

    def _has_room(self) -> bool:
        """Decoded media are large, and have no tokens by which to compare them."""
        is_media = self._ready and not self._ready.first().tokens
        return len(self._ready) < (2 * self._most_tokens // _BATCH_TOKENS if is_media else _WINDOW)

    def _next_batch(self) -> list[Item]:
        if not self._ready:
            return []
        first = self._ready.first()
        batch: list[Item] = []
        longest = tokens = 0
        alike = (item for item, _ in self._ready.ranked() if item.key == first.key)
        for item in sorted(alike, key=lambda item: abs(item.tokens - first.tokens)):
            places = (len(batch) + 1) * max(longest, item.size)
            if batch and (
                places > min(self._most_tokens, tokens + item.size + self._most_padding)
                or len(batch) == self._max_batch
            ):
                break
            batch.append(item)
            longest, tokens = max(longest, item.size), tokens + item.size
        for item in batch:
            self._ready.remove(item)
        return [item for item in batch if item.ticket.done.set_running_or_notify_cancel()]

    def _finish(self, batch: list[Item]) -> None:
        _running.batch = batch
        try:
            outputs = list(zip(batch, self._run(batch), strict=True))
        except Exception as error:
            if len(batch) == 1:
                batch[0].ticket.done.set_exception(error)
                return
            for item in batch:  # so that one bad input fails alone
                self._finish([item])
            return
        finally:
            _running.batch = None
        for item, output in outputs:
            item.ticket.done.set_result(Result(output, item.tokens))


def _thread_with(cores: int) -> ThreadPoolExecutor:
    """torch keeps a count for each thread, which starts from the default when it is first read."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="genai-pipeline")
    thread.submit(lambda: (torch.get_num_threads(), torch.set_num_threads(cores))).result()
    return thread
