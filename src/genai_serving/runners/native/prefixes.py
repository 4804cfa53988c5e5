"""Finding the pages that hold a prefix.

Pages form a tree for each kind of sequence, in which a page hangs from the one before it. So a page is found
only by its own tokens, all the earlier ones and the salt, and no hash can collide.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from genai_serving.kernels.layout import PAGE
from genai_serving.runners.base import Kind, Prefix, common_prefix

_TOKENS = attrgetter("tokens")


@dataclass(eq=False, slots=True)
class Page:
    number: int
    # The slots whose tables have it.
    users: int = 0
    # Those that have been committed. With none, the page is in no tree.
    tokens: list[int] = field(default_factory=list)
    # The page before it, or the kind of a first page.
    parent: "Page | Kind | None" = None


class Match(NamedTuple):
    whole: list[Page]
    # The page that agrees longest with the tokens after those, and for how many.
    partial: Page | None
    overlap: int


class PrefixTree:
    def __init__(self) -> None:
        # Sorted by their tokens, so that the best match is one of two neighbours.
        self._children: dict[Page | Kind | None, list[Page]] = {}

    def match(self, prefix: Prefix) -> Match:
        whole: list[Page] = []
        while True:
            tokens = prefix.tokens[len(whole) * PAGE : (len(whole) + 1) * PAGE]
            page, overlap = self.nearest(whole[-1] if whole else prefix.kind, tokens)
            if page is None or overlap < PAGE:
                return Match(whole, page, overlap)
            whole.append(page)

    def nearest(self, parent: Page | Kind, tokens: list[int]) -> tuple[Page | None, int]:
        """The child that shares the most with these tokens, and how many."""
        children, best = self._children.get(parent, []), None
        place, most = bisect_left(children, tokens, key=_TOKENS), 0
        for child in children[max(0, place - 1) : place + 1]:
            overlap = len(tokens) if child.tokens == tokens else common_prefix(child.tokens, tokens)
            if overlap > most:
                best, most = child, overlap
        return best, most

    def put(self, page: Page, parent: Page | Kind, tokens: list[int]) -> None:
        self.remove(page)
        page.parent, page.tokens = parent, tokens
        insort(self._children.setdefault(parent, []), page, key=_TOKENS)

    def remove(self, page: Page) -> None:
        """It must have no children."""
        if page.tokens:
            siblings = self._children[page.parent]
            del siblings[siblings.index(page, bisect_left(siblings, page.tokens, key=_TOKENS))]
            if not siblings:
                del self._children[page.parent]
            page.parent, page.tokens = None, []
