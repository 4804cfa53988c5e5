"""The engine's one loop: schedule, run, sample, deliver."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field

from genai_serving.core.errors import EngineStoppedError, ServingError, UnsupportedError
from genai_serving.engine.scheduler import Scheduler, Work
from genai_serving.engine.sequence import Job, Progress, Sequence
from genai_serving.runners.base import Logits, Runner
from genai_serving.system.logs import log_failure

Outcome = Progress | ServingError


@dataclass(eq=False)
class _Caller:
    loop: asyncio.AbstractEventLoop
    outcomes: asyncio.Queue[Outcome] = field(default_factory=asyncio.Queue)
    left: bool = False


class Engine:
    """Its thread lives only while there is work, so an engine that is dropped frees its model."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.scheduler = Scheduler(runner)
        self._callers: dict[Sequence, _Caller] = {}
        self._lock = threading.Lock()  # guards the fields below
        self._arrivals: dict[Sequence, _Caller] = {}
        self._working = False
        self.is_alive = True
        self._thread: threading.Thread | None = None

    async def generate(self, job: Job) -> AsyncGenerator[Progress, None]:
        """Callable from any event loop. Closing the generator cancels the job."""
        sequence, caller = Sequence(job), _Caller(asyncio.get_running_loop())
        with self._lock:
            if not self.is_alive:
                raise EngineStoppedError()
            if not self._working:
                self._thread = threading.Thread(target=self._work, name="genai-engine")
                self._thread.start()
                self._working = True
            self._arrivals[sequence] = caller
        try:
            while True:
                outcome = await caller.outcomes.get()
                if isinstance(outcome, ServingError):
                    raise outcome
                yield outcome
                if outcome.finish_reason:
                    return
        finally:
            caller.left = True

    @property
    def waiting(self) -> int:
        return len(self._arrivals) + self.scheduler.waiting

    def join(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def _work(self) -> None:
        try:
            while self._take_arrivals():
                self._deliver(self._step())
        except BaseException as failure:  # the scheduler's state can no longer be trusted
            log_failure("The engine", failure)
            with self._lock:
                self.is_alive = False
                self._callers |= self._arrivals
            self._deliver({sequence: EngineStoppedError() for sequence in self._callers})

    def _take_arrivals(self) -> bool:
        for sequence in [sequence for sequence, caller in self._callers.items() if caller.left]:
            self.scheduler.remove(sequence)
            del self._callers[sequence]
        with self._lock:
            for sequence in self._arrivals:
                self.scheduler.add(sequence)
            self._callers |= self._arrivals
            self._arrivals.clear()
            self._working = bool(self._callers)
            return self._working

    def _step(self) -> dict[Sequence, Outcome]:
        works, started = self.scheduler.schedule(), time.perf_counter()
        outcomes = {
            work.sequence: self._fail(work, result)
            if isinstance(result, Exception)
            else self._sample(work, result)
            for work, result in zip(works, self._run(works), strict=True)
        }
        self.scheduler.pace.observe(sum(work.prompt_tokens for work in works), time.perf_counter() - started)
        return {sequence: outcome for sequence, outcome in outcomes.items() if outcome}

    def _run(self, works: list[Work]) -> list[Logits | Exception]:
        try:
            return list(self._runner.run([work.chunk for work in works]))
        except Exception as failure:
            if len(works) == 1:
                return [failure]
        return [self._run([work])[0] for work in works]  # so that only the one at fault fails

    def _sample(self, work: Work, logits: Logits) -> Outcome | None:
        sequence = work.sequence
        if len(logits) < work.chunk.wanted:
            return self._fail(work, UnsupportedError("this export gives no log-probabilities for a prompt"))
        try:
            progress = sequence.advance(logits, work.draft)
        except Exception as failure:
            return self._fail(work, failure)
        self.scheduler.commit(work)
        if sequence.finish_reason:
            self.scheduler.remove(sequence)
        return progress

    def _fail(self, work: Work, failure: Exception) -> ServingError:
        self.scheduler.remove(work.sequence, failed=True)
        if isinstance(failure, ServingError):
            return failure
        log_failure("A sequence", failure)
        return ServingError("the model failed to run")

    def _deliver(self, outcomes: dict[Sequence, Outcome]) -> None:
        """Wakes each event loop once a step, however many of its callers have news."""
        by_loop = defaultdict(list)
        for sequence, outcome in outcomes.items():
            caller = self._callers[sequence]
            by_loop[caller.loop].append((caller, outcome))
            if isinstance(outcome, ServingError) or outcome.finish_reason:
                del self._callers[sequence]
        for loop, news in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_hand_over, news)


def _hand_over(news: list[tuple[_Caller, Outcome]]) -> None:
    for caller, outcome in news:
        caller.outcomes.put_nowait(outcome)
