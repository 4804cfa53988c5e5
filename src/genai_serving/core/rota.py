"""Taking turns by request, so that one with many pieces of work does not hold up the others."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Rota(Generic[T]):
    """Every owner's first item comes before any owner's second. It is not safe across threads."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, dict[T, None]] = {}
        self._owners: dict[T, Hashable] = {}

    def add(self, item: T, owner: Hashable) -> None:
        """An item with an owner of None is its own."""
        self._owners[item] = owner = item if owner is None else owner
        self._queues.setdefault(owner, {})[item] = None

    def remove(self, item: T) -> None:
        """Its owner has had a turn, and goes to the back."""
        queue = self._queues.pop(owner := self._owners.pop(item))
        del queue[item]
        if queue:
            self._queues[owner] = queue

    def first(self) -> T:
        return next(iter(next(iter(self._queues.values()))))

    def pop(self) -> T:
        self.remove(item := self.first())
        return item

    def ranked(self) -> Iterator[tuple[T, int]]:
        """The items in turn, each with the number that its owner has before it."""
        for rank, items in enumerate(itertools.zip_longest(*self._queues.values())):
            yield from ((item, rank) for item in items if item is not None)

    @property
    def owner_count(self) -> int:
        return len(self._queues)

    def __len__(self) -> int:
        return len(self._owners)
