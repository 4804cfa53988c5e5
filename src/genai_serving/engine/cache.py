"""Which tokens each KV slot holds. A freed slot keeps them for later prompts that begin alike."""

import itertools
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from genai_serving.runners.base import Runner

# A shorter prefix is as quick to compute as to copy or wait for.
WORTH_REUSING = 16
# A sequence is admitted only if all can grow by this much, so that it is not paused at once.
HEADROOM = 64
# Finished sequences are kept in this many slots, and in more once that proves too few.
_FIRST_SLOTS = 16


class Kind(NamedTuple):
    """KV is of use only to sequences of the kind that it was made for."""

    salt: str | None
    long_rotary: bool


@dataclass(eq=False)
class Slot:
    index: int
    tokens: list[int] = field(default_factory=list)
    kind: Kind | None = None
    busy: bool = False
    last_used: int = 0

    def shared(self, tokens: list[int], kind: Kind) -> int:
        return common_prefix(self.tokens, tokens) if kind == self.kind else 0

    def continued_by(self, tokens: list[int], kind: Kind) -> bool:
        return 2 * self.shared(tokens, kind) > len(self.tokens)


class SlotCache:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._clock = itertools.count(1)
        self.slots = [Slot(index) for index in range(runner.capacity.slots)]
        self._in_use = _FIRST_SLOTS
        self._overwritten: deque[Slot] = deque(maxlen=len(self.slots))

    def claim(self, prefix: list[int], kind: Kind, idle_budget: int) -> Slot:
        """A free slot that holds as much of `prefix` as any slot can give it."""
        if not self._runner.capacity.rewinds:
            prefix = []
        slot = self._choose(prefix, kind)
        # Pages that the prompt is about to fill are kept: faulting them in again costs a tenth of reading it.
        self._trim(slot, len(prefix) and len(prefix) + HEADROOM)
        del slot.tokens[slot.shared(prefix, kind) :]
        slot.kind, slot.busy = kind, True
        self.evict(idle_budget)

        source = max(self.slots, key=lambda other: other.shared(prefix, kind))
        length = source.shared(prefix, kind)
        if length >= len(slot.tokens) + WORTH_REUSING:
            self._runner.copy(source.index, slot.index, length)
            slot.tokens = prefix[:length]
        return slot

    def release(self, slot: Slot) -> None:
        self._trim(slot, len(slot.tokens))
        slot.busy, slot.last_used = False, next(self._clock)

    def clear(self, slot: Slot) -> None:
        self._trim(slot, 0)
        slot.tokens = []

    def evict(self, idle_budget: int) -> None:
        """Empty the least recently used free slots until the rest hold at most `idle_budget` tokens."""
        idle = sorted((slot for slot in self._idle() if slot.tokens), key=lambda slot: slot.last_used)
        excess = sum(len(slot.tokens) for slot in idle) - idle_budget
        for slot in idle:
            if excess <= 0:
                break
            excess -= len(slot.tokens)
            self.clear(slot)
            slot.last_used = 0

    def _choose(self, prefix: list[int], kind: Kind) -> Slot:
        """The slot that the prefix continues, or else the least recently used. A new one costs memory."""
        if continued := [slot for slot in self._idle() if slot.continued_by(prefix, kind)]:
            return max(continued, key=lambda slot: slot.shared(prefix, kind))
        if not self._idle() or any(lost.continued_by(prefix, kind) for lost in self._overwritten):
            self._in_use += 1
        slot = min(self._idle(), key=lambda slot: slot.last_used)
        self._overwritten.append(replace(slot, tokens=slot.tokens.copy()))
        return slot

    def _trim(self, slot: Slot, length: int) -> None:
        if slot.kind is not None:  # a slot that was never used has no memory to give back
            self._runner.trim(slot.index, length)

    def _idle(self) -> list[Slot]:
        return [slot for slot in self.slots[: self._in_use] if not slot.busy]


def common_prefix(first: list[int], second: list[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
