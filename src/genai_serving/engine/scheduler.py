"""How many tokens of each sequence the next step takes."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from genai_serving.engine.cache import HEADROOM, WORTH_REUSING, Kind, Slot, SlotCache, common_prefix
from genai_serving.engine.drafts import MAX_DRAFT
from genai_serving.engine.pace import Pace
from genai_serving.engine.sequence import Sequence
from genai_serving.runners.base import Chunk, Runner


@dataclass(frozen=True, slots=True)
class Work:
    sequence: Sequence
    chunk: Chunk
    draft: list[int]

    @property
    def prompt_tokens(self) -> int:
        return 0 if self.draft or len(self.chunk.tokens) == 1 else len(self.chunk.tokens)


class Scheduler:
    """First come, first served. When memory runs out the newest sequence is paused, and later reread."""

    def __init__(self, runner: Runner) -> None:
        self._capacity = runner.capacity
        self.cache = SlotCache(runner)
        self.pace = Pace()
        self.waiting: deque[Sequence] = deque()
        self.running: dict[Sequence, Slot] = {}

    @property
    def kv_share(self) -> float:
        return sum(len(slot.tokens) for slot in self.cache.slots if slot.busy) / self._capacity.tokens

    def schedule(self) -> list[Work]:
        while self._spare(self.running) < 0:
            newest, slot = self.running.popitem()
            self.cache.release(slot)
            self.waiting.appendleft(newest)
        self.cache.evict(self._spare(self.running))

        budget, works = self._capacity.step_tokens, []
        reading = deque(sequence for sequence in self.running if self._unread(sequence) > 1)
        # Sequences that are answering come first, so that reading a prompt never stalls them.
        for answering in self.running:
            if budget and answering not in reading:
                works.append(self._plan(answering, budget))
                budget -= len(works[-1].chunk.tokens)
        if works:
            budget = min(budget, self.pace.tokens)
        while budget and (sequence := reading.popleft() if reading else self._admit()):
            # A long prompt leaves half of the step to those behind it.
            shares = self._unread(sequence) > 2 * self._capacity.step_tokens and (
                reading or self._could_admit
            )
            works.append(self._plan(sequence, -(-budget // 2) if shares else budget))
            budget -= len(works[-1].chunk.tokens)
        return works

    def commit(self, work: Work) -> None:
        """Record what the step wrote, less the drafted tokens that proved wrong."""
        chunk, sequence = work.chunk, work.sequence
        end = min(chunk.start + len(chunk.tokens), len(sequence.tokens) - 1)
        self.running[sequence].tokens += sequence.tokens[chunk.start : end]

    def remove(self, sequence: Sequence, *, keep_kv: bool = True) -> None:
        if slot := self.running.pop(sequence, None):
            if not keep_kv:
                self.cache.clear(slot)
            self.cache.release(slot)
        else:
            self.waiting.remove(sequence)

    @property
    def _could_admit(self) -> bool:
        return bool(self.waiting) and len(self.running) < self._capacity.slots

    def _admit(self) -> Sequence | None:
        if not self._could_admit:
            return None
        sequence = self.waiting[0]
        together = [*self.running, sequence]
        if self._spare(together, HEADROOM) < 0 or self._prefix_is_coming(sequence):
            return None
        reusable = sequence.tokens[: sequence.first_wanted]
        slot = self.cache.claim(reusable, self._kind(sequence), self._spare(together))
        self.running[self.waiting.popleft()] = slot
        if len(sequence.tokens) == len(sequence.job.prompt):
            sequence.cached_tokens = len(slot.tokens)
        return sequence

    def _plan(self, sequence: Sequence, budget: int) -> Work:
        slot, length, kind = self.running[sequence], len(sequence.tokens), self._kind(sequence)
        if slot.kind != kind:  # it has just crossed the rotary switch
            self.cache.clear(slot)
            slot.kind = kind
        start = len(slot.tokens)
        tokens = sequence.tokens[start : start + budget]
        draft = self._draft(sequence, budget - 1) if length - start == 1 else []
        wanted = max(0, start + len(tokens) + len(draft) - max(start, sequence.first_wanted))
        chunk = Chunk(slot.index, start, tokens + draft, wanted, kind.long_rotary)
        return Work(sequence, chunk, draft)

    def _draft(self, sequence: Sequence, most: int) -> list[int]:
        capacity, length = self._capacity, len(sequence.tokens)
        if not capacity.rewinds:
            return []
        most = min(most, sequence.job.max_length - length - 1, capacity.step_tokens // len(self.running) - 1)
        if capacity.rotary_switch and length <= capacity.rotary_switch:
            most = min(most, capacity.rotary_switch - length)
        # Alone, a guess rides almost free on reading the weights. In a batch it costs nearer a real token.
        return sequence.drafter.draft(most, least_chance=min(0.7, 0.15 * len(self.running) ** 0.5))

    def _prefix_is_coming(self, sequence: Sequence) -> bool:
        """Whether a running sequence is about to compute a prefix that this one can copy."""
        reusable = sequence.tokens[: sequence.first_wanted]
        return any(
            common_prefix(other.tokens, reusable) >= len(slot.tokens) + 2 * WORTH_REUSING
            for other, slot in self.running.items()
            if slot.kind == self._kind(sequence) and self._unread(other) > 1
        )

    def _spare(self, sequences: Iterable[Sequence], growth: int = MAX_DRAFT) -> int:
        return self._capacity.tokens - sum(sequence.length_after(growth) for sequence in sequences)

    def _unread(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self.running[sequence].tokens)

    def _kind(self, sequence: Sequence) -> Kind:
        job = sequence.job
        return Kind(job.cache_salt, self._capacity.long_rotary(len(sequence.tokens)))
