"""The cache of a runner whose slots each have their own memory, so that a shared prefix is a copy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from genai_serving.runners.base import Capacity, KvCache, Prefix, common_prefix

# A shorter prefix is as quick to compute as to copy.
_WORTH_COPYING = 16


class SlotRunner(ABC):
    capacity: Capacity

    @abstractmethod
    def copy(self, source: int, target: int, length: int) -> None:
        """Make the first `length` tokens of one slot those of another."""

    @abstractmethod
    def trim(self, slot: int, length: int) -> None:
        """Give back the memory past a slot's first `length` tokens."""

    def new_cache(self) -> KvCache:
        return SlotCache(self)


class SlotCache:
    def __init__(self, runner: SlotRunner) -> None:
        self._runner, self._capacity = runner, runner.capacity
        self._held: dict[int, Prefix] = {}
        # The least recently used comes first.
        self._free = list(range(runner.capacity.slots))

    @property
    def share_in_use(self) -> float:
        busy = (held for slot, held in list(self._held.items()) if slot not in self._free)
        return sum(len(held.tokens) for held in busy) / self._capacity.tokens

    def fits(self, lengths: Mapping[int, int], newcomer: tuple[Prefix, int] | None = None) -> bool:
        return sum(lengths.values()) + (newcomer[1] if newcomer else 0) <= self._capacity.tokens

    def claim(self, prefix: Prefix) -> tuple[int, int]:
        """A slot is continued only if that loses little of it, which another sequence may come back for."""
        shared = {
            slot: common_prefix(held.tokens, prefix.tokens)
            for slot, held in self._held.items()
            if held.kind == prefix.kind and self._capacity.rewinds
        }
        best = sorted(shared, key=shared.__getitem__, reverse=True)
        continued = (slot for slot in best if len(self._held[slot].tokens) - shared[slot] < _WORTH_COPYING)
        self._free.remove(slot := next((slot for slot in continued if slot in self._free), self._free[0]))

        length = shared.get(slot, 0)
        # Memory that is about to be filled is kept: faulting it in again costs a tenth of reading a prompt.
        self._runner.trim(slot, len(prefix.tokens))
        if best and shared[best[0]] >= length + _WORTH_COPYING:
            self._runner.copy(best[0], slot, length := shared[best[0]])
        self._held[slot] = Prefix(prefix.tokens[:length], prefix.kind)
        self._evict()
        return slot, length

    def commit(self, slot: int, tokens: list[int]) -> None:
        self._held[slot].tokens.extend(tokens)
        self._evict()

    def release(self, slot: int, *, failed: bool = False) -> None:
        self._free.append(slot)
        if failed:
            self._empty(slot)
        else:
            self._runner.trim(slot, len(self._held[slot].tokens))

    def _evict(self) -> None:
        """It leaves room for the next step."""
        most = self._capacity.tokens - self._capacity.step_tokens
        while sum(len(held.tokens) for held in self._held.values()) > most:
            if (slot := next((slot for slot in self._free if slot in self._held), None)) is None:
                return
            self._empty(slot)

    def _empty(self, slot: int) -> None:
        self._runner.trim(slot, 0)
        del self._held[slot]
        self._free.sort(key=self._held.__contains__)
