"""Kernels check nothing, so every operation and every step is checked here before they see it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, assert_never, get_type_hints

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels import operations as ops
from genai_serving.kernels.layout import (
    DEPTH,
    LANES,
    PAGE,
    PANEL,
    ROTATION,
    SCRATCH_BYTES,
    element_type,
    kv_bytes,
    round_up,
)

WIDEST_ROW = SCRATCH_BYTES // 4
LARGEST_HEAD = 1024
# A stage's tasks are counted in 20 bits.
_MOST_TASKS = 2**19


class BoundsError(ValueError):
    """Something that would take a kernel outside its memory."""


class Stretch(NamedTuple):
    """Some rows of one sequence from position `start`, and that sequence's pages in order."""

    start: int
    rows: int
    pages: list[int]


def check_operation(operation: ops.Operation) -> None:
    _check_types(operation)
    match operation:
        case ops.Quantise(source, width, gains, _, target):
            _require(0 < width <= WIDEST_ROW and width % ROTATION == 0, "the width")
            _check_rounded(target, width)
            _hold(source=(source, target.rows.most * width), gains=(gains, width))
        case ops.Multiply(source, matrix, ending, target):
            _require(ending in (ops.WRITE, ops.ADD, ops.SILU, ops.GELU), "the ending")
            _check_matrix(matrix)
            _check_rounded(source, matrix.inputs)
            width = matrix.outputs // (2 if ending in (ops.SILU, ops.GELU) else 1)
            _hold(target=(target, source.rows.most * width))
        case ops.AddNormed(rows, source, width, gains, _, target):
            _require(width > 0 and width % LANES == 0, "the width")
            _hold(
                source=(source, rows.most * width), gains=(gains, width), target=(target, rows.most * width)
            )
        case ops.Keep(rows, picks, width, buffer):
            _require(width > 0 and width % LANES == 0, "the width")
            _hold(picks=(picks, rows.most), buffer=(buffer, rows.most * width))
        case ops.Remember(placement, heads, source, stride, gains, _, angles, pairs, cache, queries):
            _check_attention(placement, heads, queries, cache)
            _require(stride >= heads.kv * (heads.group + 2) * heads.size, "the stride")
            _require(0 <= 2 * pairs <= heads.size, "the rotary pairs")
            rows = placement.rows
            _hold(source=(source, rows.most * stride), gains=(gains, 2 * heads.size))
            _hold(angles=(angles, rows.most * 2 * pairs))
        case ops.Attend(placement, heads, queries, cache, scale, window, _, partials):
            _check_attention(placement, heads, queries, cache)
            _require(window > 0 and scale > 0, "the window or the scale")
            _hold(partials=(partials, partials_size(placement, heads)))
        case ops.Merge(placement, heads, partials, target):
            _check_placement(placement, heads)
            _hold(partials=(partials, partials_size(placement, heads)))
            _hold(target=(target, placement.rows.most * heads.kv * heads.group * heads.size))
        case _:
            assert_never(operation)


def partials_size(placement: ops.Placement, heads: ops.Heads) -> int:
    return placement.span_count.most * heads.kv * heads.group * (heads.size + LANES)


def set_rows(rows: ops.Rows, count: int) -> None:
    _require(0 <= count <= rows.most, "the number of rows")
    rows.now[0] = count


def set_picks(keep: ops.Keep, picks: Sequence[int]) -> None:
    _require(all(0 <= pick < keep.rows.most for pick in picks), "a picked row")
    set_rows(keep.rows, len(picks))
    keep.picks[: len(picks)] = picks


def check_stretches(stretches: Sequence[Stretch], page_count: int) -> None:
    for start, count, pages in stretches:
        _require(start >= 0 and count > 0 and start + count <= len(pages) * PAGE, "a position")
        _require(min(pages) >= 0 and max(pages) < page_count, "a page")


def check_tokens(tokens: Sequence[int], vocab_size: int) -> None:
    _require(min(tokens) >= 0 and max(tokens) < vocab_size, "a token id")


def _check_matrix(matrix: ops.Matrix) -> None:
    inputs, outputs, bits, panels, offsets, scales, bias = matrix
    _require(
        inputs > 0 and inputs % ROTATION == 0 and outputs > 0 and outputs % PANEL == 0, "a matrix's shape"
    )
    _require(bits in (6, 8), "a matrix's bits")
    _hold(panels=(panels, inputs * outputs * bits // 8))
    _hold(offsets=(offsets, outputs), scales=(scales, outputs), bias=(bias, outputs))


def _check_rounded(rounded: ops.Rounded, width: int) -> None:
    rows, levels, height, scales = rounded
    _require(rows.most <= height, "the height of levels")
    _hold(levels=(levels, height * round_up(width, DEPTH)), scales=(scales, rows.most))


def _check_placement(placement: ops.Placement, heads: ops.Heads) -> None:
    rows, places, _, _, span_count, spans = placement
    _require(min(heads) > 0 and heads.size <= LARGEST_HEAD and heads.size % LANES == 0, "the heads")
    _require(rows.most <= span_count.most <= _MOST_TASKS // heads.kv, "the room for spans")
    _hold(places=(places, rows.most * ops.ROW_FIELDS), spans=(spans, span_count.most * ops.SPAN_FIELDS))


def _check_attention(
    placement: ops.Placement, heads: ops.Heads, queries: ops.Queries, cache: ops.Cache
) -> None:
    _check_placement(placement, heads)
    _require(0 <= cache.layer < cache.layers, "the layer")
    count = placement.rows.most * heads.kv * heads.group
    _hold(queries=(queries.levels, count * heads.size), scales=(queries.scales, count))
    _hold(pages=(cache.pages, placement.page_count * cache.layers * heads.kv * PAGE * kv_bytes(heads.size)))


@cache
def _types_of(kind: type) -> dict[str, Any]:
    """Of each field, or of its elements if it is an array."""
    return {name: element_type(hint) or hint for name, hint in get_type_hints(kind).items()}


def _check_types(fields: tuple[Any, ...]) -> None:
    for (name, kind), field in zip(_types_of(fields.__class__).items(), fields, strict=True):
        if isinstance(field, np.ndarray):
            _require(field.dtype.type is kind and field.flags.c_contiguous, f"the type of {name}")
        else:
            _require(type(field) is kind and not isinstance(field, np.generic), f"the type of {name}")
        if isinstance(field, tuple):
            _check_types(field)
    if isinstance(fields, ops.Rows):
        _require(fields.now.size == 1 and 0 <= fields.now[0] <= fields.most, "the number of rows")


def _hold(**needs: tuple[NDArray[Any], int]) -> None:
    for name, (array, size) in needs.items():
        _require(array.size >= size, f"the size of {name}")


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise BoundsError(f"the kernels cannot take {what}")
