"""What the engine needs from a runner."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Chunk:
    """Tokens to write into a slot from position `start`, replacing whatever followed it."""

    slot: int
    start: int
    tokens: list[int]
    # Logits are returned for this many of the last tokens.
    wanted: int
    long_rotary: bool = False


@dataclass(frozen=True)
class Capacity:
    slots: int
    context: int
    # The KV budget, over all slots.
    tokens: int
    step_tokens: int
    rotary_switch: int | None = None
    # Whether cutting a slot short is cheap, as drafts and prefix reuse need.
    rewinds: bool = True

    def long_rotary(self, length: int) -> bool:
        return self.rotary_switch is not None and length > self.rotary_switch


class Runner(Protocol):
    capacity: Capacity

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        """For each chunk, `[wanted, vocabulary]` logits. Chunks have distinct slots."""

    def copy(self, source: int, target: int, length: int) -> None:
        """Make the first `length` tokens of one slot those of another."""

    def trim(self, slot: int, length: int) -> None:
        """Give back the memory past a slot's first `length` tokens."""
