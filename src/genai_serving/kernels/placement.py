"""Dividing a step's attention into tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from genai_serving.kernels.bounds import Stretch, check_stretches, set_rows
from genai_serving.kernels.layout import PAGE, SEGMENT
from genai_serving.kernels.memory import new_rows
from genai_serving.kernels.operations import ROW_FIELDS, SPAN_FIELDS, Placement

# The rows of a prompt that one task takes through a KV head.
_SPAN_ROWS = 24
# Room for the partial results of rows whose contexts are split among tasks.
_SPARE_PARTIALS = 512


def new_placement(rows: int, page_count: int, table_entries: int) -> Placement:
    spans = rows + _SPARE_PARTIALS
    return Placement(
        new_rows(rows),
        np.zeros(rows * ROW_FIELDS, np.int64),
        np.zeros(table_entries, np.int64),
        page_count,
        new_rows(spans),
        np.zeros(spans * SPAN_FIELDS, np.int64),
    )


def place(placement: Placement, stretches: Sequence[Stretch]) -> None:
    """Stretches take the step's rows in order. A short one gets a task for each segment of its context."""
    check_stretches(stretches, placement.page_count)
    set_rows(placement.rows, rows := sum(stretch.rows for stretch in stretches))
    plan = _Plan(spare=placement.span_count.most - rows)
    for band in _bands(stretches):
        if plan.has_room_to_split(band):
            plan.split(band)
        else:
            for stretch in band:
                plan.take_whole(stretch)
    set_rows(placement.span_count, len(plan.spans) // SPAN_FIELDS)
    placement.places[: len(plan.places)] = plan.places
    placement.spans[: len(plan.spans)] = plan.spans
    placement.tables[: len(plan.tables)] = plan.tables


@dataclass
class _Plan:
    # The partial results that may be added to one for each row.
    spare: int
    places: list[int] = field(default_factory=list)
    spans: list[int] = field(default_factory=list)
    tables: list[int] = field(default_factory=list)
    row: int = 0
    partial: int = 0

    def has_room_to_split(self, band: list[Stretch]) -> bool:
        height = _height(band)
        return height <= _SPAN_ROWS and height * (max(map(_segments, band)) - 1) <= self.spare

    def take_whole(self, stretch: Stretch) -> None:
        start, count, pages = stretch
        for position in range(start, start + count, _SPAN_ROWS):
            height = min(_SPAN_ROWS, start + count - position)
            for offset in range(height):
                self.places += position + offset, len(self.tables), self.partial + offset, 1, height
            self.spans += self.row, height, 0, -(-(position + height) // SEGMENT), self.partial
            self.row += height
            self.partial += height
        self.tables += pages

    def split(self, band: list[Stretch]) -> None:
        """A segment that all its rows share is one task for them all, which reads those pages once."""
        height, shared, first = _height(band), _shared_segments(band), self.partial
        for part in range(shared):
            self.spans += self.row, height, part, part + 1, first + part * height
        for stretch in band:
            parts = _segments(stretch)
            for offset in range(stretch.rows):
                self.places += stretch.start + offset, len(self.tables), first + offset, parts, height
            for part in range(shared, parts):
                self.spans += self.row, stretch.rows, part, part + 1, first + part * height
            self.tables += stretch.pages
            self.row += stretch.rows
            first += stretch.rows
        most = max(map(_segments, band))
        self.partial += height * most
        self.spare -= height * (most - 1)


def _bands(stretches: Sequence[Stretch]) -> Iterator[list[Stretch]]:
    """Neighbours whose contexts begin with the same segment, up to a span's rows."""
    band: list[Stretch] = []
    for stretch in stretches:
        if band and not (_shared_segments([band[0], stretch]) and _height([*band, stretch]) <= _SPAN_ROWS):
            yield band
            band = []
        band.append(stretch)
    yield band


def _shared_segments(band: list[Stretch]) -> int:
    whole = min(stretch.start for stretch in band) // SEGMENT
    for segment in range(whole):
        pages = slice(segment * SEGMENT // PAGE, (segment + 1) * SEGMENT // PAGE)
        if any(stretch.pages[pages] != band[0].pages[pages] for stretch in band):
            return segment
    return whole


def _height(band: list[Stretch]) -> int:
    return sum(stretch.rows for stretch in band)


def _segments(stretch: Stretch) -> int:
    return -(-(stretch.start + stretch.rows) // SEGMENT)
