"""Dividing a step's attention into tasks."""

from collections.abc import Sequence

import numpy as np

from genai_serving.kernels.bounds import Stretch, check_stretches, set_rows
from genai_serving.kernels.layout import SEGMENT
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
    places: list[int] = []
    spans: list[int] = []
    tables: list[int] = []
    row, partial, spare = 0, 0, placement.span_count.most - rows
    for start, count, pages in stretches:
        for position in range(start, start + count, _SPAN_ROWS):
            height = min(_SPAN_ROWS, start + count - position)
            segments = -(-(position + height) // SEGMENT)
            parts = segments if count <= _SPAN_ROWS and height * (segments - 1) <= spare else 1
            spare -= height * (parts - 1)
            for offset in range(height):
                places += position + offset, len(tables), partial + offset, parts, height
            for part in range(parts):
                spans += row, height, part, part + segments // parts, partial
                partial += height
            row += height
        tables += pages
    set_rows(placement.span_count, len(spans) // SPAN_FIELDS)
    placement.places[: len(places)] = places
    placement.spans[: len(spans)] = spans
    placement.tables[: len(tables)] = tables
