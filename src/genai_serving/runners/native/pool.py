"""Handing out pages: counting their users, and evicting the least recently used."""

from collections import OrderedDict
from collections.abc import Iterator

from genai_serving.kernels.layout import PAGE
from genai_serving.runners.base import Prefix
from genai_serving.runners.native.prefixes import Page, PrefixTree

_FIRST_PAGES = 8192 // PAGE


class PagePool:
    """A page takes memory once it is written, and most budgets are far more than their traffic needs.

    So idle pages are evicted once `_FIRST_PAGES` are in memory, and that number grows by one for each evicted
    page that a later sequence asks for.
    """

    def __init__(self, count: int) -> None:
        self.count, self.tree = count, PrefixTree()
        self._made, self._allowed = 0, _FIRST_PAGES
        self._empty: list[Page] = []
        # A page comes before its parent, so the first has no children.
        self._idle: OrderedDict[Page, None] = OrderedDict()
        self._digests: dict[Page, int] = {}
        # The digests of as many evicted pages as the budget could have kept.
        self._evicted: OrderedDict[int, None] = OrderedDict()

    @property
    def in_use(self) -> int:
        return self._made - len(self._empty) - len(self._idle)

    def take(self) -> Page:
        """An empty page, with one user."""
        if self._empty:
            page = self._empty.pop()
        elif self._idle and self._made >= min(self._allowed, self.count):
            page = self._evict()
        elif self._made < self.count:
            page, self._made = Page(self._made), self._made + 1
        else:
            raise MemoryError("the KV cache has no free page")
        page.users = 1
        return page

    def hold(self, page: Page) -> Page:
        self._idle.pop(page, None)
        page.users += 1
        return page

    def let_go(self, page: Page) -> None:
        """A table's pages must go from its last to its first."""
        page.users -= 1
        if not page.users and page.tokens:
            self._idle[page] = None
        elif not page.users:
            self._empty.append(page)

    def seal(self, page: Page) -> None:
        """It is full."""
        earlier = self._digests[page.parent] if isinstance(page.parent, Page) else hash(page.parent)
        self._digests[page] = _chained(earlier, page.tokens)

    def note_misses(self, prefix: Prefix) -> None:
        for digest in _digests_of(prefix):
            if digest in self._evicted:
                del self._evicted[digest]
                self._allowed = max(self._allowed, self._made) + 1

    def _evict(self) -> Page:
        page, _ = self._idle.popitem(last=False)
        self.tree.remove(page)
        if page in self._digests:
            self._evicted[self._digests.pop(page)] = None
        if len(self._evicted) > self.count:
            self._evicted.popitem(last=False)
        return page


def _digests_of(prefix: Prefix) -> Iterator[int]:
    digest = hash(prefix.kind)
    for end in range(PAGE, len(prefix.tokens) + 1, PAGE):
        yield (digest := _chained(digest, prefix.tokens[end - PAGE : end]))


def _chained(earlier: int, tokens: list[int]) -> int:
    return hash((earlier, *tokens))
