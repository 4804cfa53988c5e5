"""The native runner's KV cache: which pages each slot holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from genai_serving.kernels.layout import PAGE, Bytes, pages_for
from genai_serving.runners.base import Kind, Prefix
from genai_serving.runners.native.pool import PagePool
from genai_serving.runners.native.prefixes import Page


@dataclass
class _Table:
    # None while the slot is free. A caller with no use for prefixes may write to such a slot.
    kind: Kind | None = None
    pages: list[Page] = field(default_factory=list)
    # In tokens. Only what is committed can be found by others, and only what follows it can be written.
    committed: int = 0
    written: int = 0


class PageCache:
    """Slots that begin alike share their full pages. A page that is part full has at most one user."""

    def __init__(self, memory: Bytes, slots: int) -> None:
        self._memory, self._pool = memory, PagePool(len(memory))
        self._tables = {slot: _Table() for slot in range(slots)}

    @property
    def share_in_use(self) -> float:
        return self._pool.in_use / self._pool.count

    def fits(self, lengths: Mapping[int, int], newcomer: tuple[Prefix, int] | None = None) -> bool:
        needed = sum(map(pages_for, lengths.values())) + (pages_for(newcomer[1]) if newcomer else 0)
        if needed <= self._pool.count:  # even if nothing is shared
            return True
        held = [
            page for slot, length in lengths.items() for page in self._tables[slot].pages[: length // PAGE]
        ]
        held += self._pool.tree.match(newcomer[0]).whole if newcomer else []
        return needed - len(held) + len(set(held)) <= self._pool.count

    def claim(self, prefix: Prefix) -> tuple[int, int]:
        pool, slot = self._pool, next(slot for slot, table in self._tables.items() if table.kind is None)
        pool.note_misses(prefix)
        whole, partial, overlap = pool.tree.match(prefix)
        pages, length = list(map(pool.hold, whole)), len(whole) * PAGE + overlap
        if partial and not partial.users and overlap == len(partial.tokens):
            pages.append(pool.hold(partial))
        elif partial:
            copy = pool.take()  # which may evict `partial`, and so be its memory
            self._memory[copy.number] = self._memory[partial.number]
            pool.tree.put(copy, whole[-1] if whole else prefix.kind, prefix.tokens[length - overlap : length])
            pages.append(copy)
        self._tables[slot] = _Table(prefix.kind, pages, length, length)
        return slot, length

    def for_writing(self, slot: int, start: int, end: int) -> list[int]:
        """The numbers of the slot's pages, up to token `end`."""
        table = self._tables[slot]
        if not table.committed <= start <= table.written:
            raise ValueError(
                f"slot {slot} goes on from token {table.committed} to {table.written}, not {start}"
            )
        self._shorten(table, end)
        while len(table.pages) < pages_for(end):
            table.pages.append(self._pool.take())
        table.written = end
        return [page.number for page in table.pages]

    def commit(self, slot: int, tokens: list[int]) -> None:
        table = self._tables[slot]
        while tokens:
            index, room = table.committed // PAGE, PAGE - table.committed % PAGE
            self._fill(table, index, tokens[:room])
            table.committed += len(tokens[:room])
            tokens = tokens[room:]
        # The pages of a draft that proved wrong.
        self._shorten(table, table.committed)

    def release(self, slot: int, *, failed: bool = False) -> None:
        """No run can harm what is committed, so a failure changes nothing."""
        self._shorten(self._tables[slot], 0)
        self._tables[slot] = _Table()

    def _fill(self, table: _Table, index: int, more: list[int]) -> None:
        pool, page = self._pool, table.pages[index]
        parent, tokens = table.pages[index - 1] if index else table.kind, page.tokens + more
        assert parent, "only a slot that was claimed can commit"
        twin, overlap = pool.tree.nearest(parent, tokens) if len(tokens) == PAGE else (None, 0)
        if twin and overlap == PAGE:  # another sequence has computed the same, to the bit
            table.pages[index] = pool.hold(twin)
            pool.tree.remove(page)
            pool.let_go(page)
            return
        pool.tree.put(page, parent, tokens)
        if len(tokens) == PAGE:
            pool.seal(page)

    def _shorten(self, table: _Table, length: int) -> None:
        table.written = min(table.written, length)
        while len(table.pages) > pages_for(length):
            self._pool.let_go(table.pages.pop())
