"""What the engine needs from a runner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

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


class Kind(NamedTuple):
    """KV is of use only to sequences of the kind that it was made for."""

    salt: str | None
    long_rotary: bool


class Prefix(NamedTuple):
    """The tokens of a sequence whose KV may come from the cache."""

    tokens: list[int]
    kind: Kind


class KvCache(Protocol):
    """Lends a slot to each running sequence, and keeps what they leave for later ones that begin alike."""

    @property
    def share_in_use(self) -> float:
        """Of the budget, by running sequences. Any thread may read it."""

    def fits(self, lengths: Mapping[int, int], newcomer: tuple[Prefix, int] | None = None) -> bool:
        """Whether the budget could hold just these slots at these lengths, and a new sequence at its own."""

    def claim(self, prefix: Prefix) -> tuple[int, int]:
        """A free slot, and how many of the prefix's tokens it holds already. The sequence must fit."""

    def commit(self, slot: int, tokens: list[int]) -> None:
        """These follow the tokens that the slot holds. A run has written them, and none will replace them."""

    def release(self, slot: int, *, failed: bool = False) -> None:
        """`failed` says that the slot's last run did not end well."""


class Runner(Protocol):
    capacity: Capacity

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        """For each chunk, `[wanted, vocabulary]` logits. Chunks have distinct slots."""

    def new_cache(self) -> KvCache:
        """An empty one, with which the engine chooses its chunks' slots. Any earlier one is void."""


def common_prefix(first: list[int], second: list[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
