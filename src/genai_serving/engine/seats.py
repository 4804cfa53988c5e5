"""Which sequences hold a slot of the KV cache."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from genai_serving.engine.drafts import MAX_DRAFT
from genai_serving.engine.sequence import Sequence
from genai_serving.runners.base import Kind, Prefix, Runner, common_prefix

# A sequence is admitted only if all can grow by this much, so that it is not paused at once.
_HEADROOM = 64
# A shorter prefix is as quick to compute as to wait for.
_WORTH_WAITING = 32

# The sequences whose turn it is, in order, as `Rota.ranked` gives them.
Line = Mapping[Sequence, int]


@dataclass(slots=True)
class Seat:
    slot: int
    kind: Kind
    # The sequence's tokens whose KV is in the slot.
    length: int


class Seats:
    """A sequence may take the memory or the slot of any that is behind it in the line.

    So one that does not fit yet can be passed, and still waits only for those before it. A sequence that is
    paused finds its KV in the cache later, or else reads it again.
    """

    def __init__(self, runner: Runner) -> None:
        self._capacity, self.cache = runner.capacity, runner.new_cache()
        self.running: dict[Sequence, Seat] = {}

    def unread(self, sequence: Sequence) -> int:
        seat = self.running.get(sequence)
        return len(sequence.tokens) - (seat.length if seat else 0)

    def make_room(self, line: Line) -> None:
        """For every running sequence's next step."""
        for sequence in [each for each, seat in self.running.items() if seat.kind != self._kind(each)]:
            self.release(sequence)  # it has just crossed the rotary switch
        while not self.cache.fits(self._lengths(self.running, MAX_DRAFT)):
            self.release(self._in_order(line)[-1])

    def admit(self, sequence: Sequence, line: Line, spared: Iterable[Sequence]) -> bool:
        """It pauses as few as it must, and none of `spared`."""
        prefix = Prefix(sequence.tokens[: sequence.first_wanted], self._kind(sequence))
        if self._is_coming(prefix, line):
            return False
        order = list(line)
        kept = {*order[: order.index(sequence)], *spared}
        behind = [other for other in self._in_order(line) if other not in kept]

        def fits(others: Iterable[Sequence]) -> bool:
            lengths, own = self._lengths(others, _HEADROOM), sequence.length_after(_HEADROOM)
            return len(lengths) < self._capacity.slots and self.cache.fits(lengths, (prefix, own))

        if not fits(self.running.keys() - behind):
            return False
        while not fits(self.running):
            self.release(behind.pop())
        slot, length = self.cache.claim(prefix)
        self.running[sequence] = Seat(slot, prefix.kind, length)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = length
        return True

    def commit(self, sequence: Sequence, length: int) -> None:
        seat = self.running[sequence]
        self.cache.commit(seat.slot, sequence.tokens[seat.length : length])
        seat.length = length

    def release(self, sequence: Sequence, *, failed: bool = False) -> None:
        if seat := self.running.pop(sequence, None):
            self.cache.release(seat.slot, failed=failed)

    def _in_order(self, line: Line) -> list[Sequence]:
        """The running sequences."""
        return [each for each in line if each in self.running] + [
            each for each in self.running if each not in line
        ]

    def _is_coming(self, prefix: Prefix, line: Line) -> bool:
        """Whether a running sequence is about to compute some more of it."""
        return any(
            other in line
            and self.unread(other) > _WORTH_WAITING
            and seat.kind == prefix.kind
            and common_prefix(other.tokens, prefix.tokens) >= seat.length + _WORTH_WAITING
            for other, seat in self.running.items()
        )

    def _lengths(self, sequences: Iterable[Sequence], growth: int) -> dict[int, int]:
        return {self.running[sequence].slot: sequence.length_after(growth) for sequence in sequences}

    def _kind(self, sequence: Sequence) -> Kind:
        return Kind(sequence.job.cache_salt, self._capacity.long_rotary(len(sequence.tokens)))
