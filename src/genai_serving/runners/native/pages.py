"""Which pages of the KV cache each slot holds."""

from genai_serving.kernels.layout import PAGE, Bytes


class PageTables:
    """Slots that begin alike share pages. A shared page is copied before one of them writes to it."""

    def __init__(self, pages: Bytes, slots: int) -> None:
        self._pages, self._users = pages, [0] * len(pages)
        # The page that was freed last is taken first, so that untouched ones never take memory.
        self._free = list(reversed(range(len(pages))))
        self._tables: dict[int, list[int]] = {slot: [] for slot in range(slots)}
        self._lengths = dict.fromkeys(self._tables, 0)

    @property
    def in_use(self) -> int:
        return len(self._pages) - len(self._free)

    def for_writing(self, slot: int, start: int, end: int) -> list[int]:
        """The slot's pages, with those from token `start` to `end` its own, and none after them."""
        self._require_tokens(slot, start)
        self.trim(slot, start)
        table = self._tables[slot]
        if start % PAGE and self._users[shared := table[-1]] > 1:
            table[-1] = self._take()
            self._pages[table[-1]] = self._pages[shared]
            self._users[shared] -= 1
        while len(table) * PAGE < end:
            table.append(self._take())
        self._lengths[slot] = end
        return table

    def share(self, source: int, target: int, length: int) -> None:
        self._require_tokens(source, length)
        shared = self._tables[source][: -(-length // PAGE)]
        for page in shared:
            self._users[page] += 1
        self.trim(target, 0)
        self._tables[target], self._lengths[target] = shared, length

    def trim(self, slot: int, length: int) -> None:
        table = self._tables[slot]
        self._lengths[slot] = min(self._lengths[slot], length)
        while len(table) > -(-length // PAGE):
            self._users[page := table.pop()] -= 1
            if not self._users[page]:
                self._free.append(page)

    def _require_tokens(self, slot: int, length: int) -> None:
        """Past them, its pages hold what another sequence left."""
        if not 0 <= length <= self._lengths[slot]:
            raise ValueError(f"slot {slot} holds {self._lengths[slot]} tokens, not {length}")

    def _take(self) -> int:
        if not self._free:
            raise MemoryError("the KV cache has no free page")
        self._users[page := self._free.pop()] = 1
        return page
