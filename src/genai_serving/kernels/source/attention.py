"""Attention over the paged cache.

Each segment of a context gives a partial result: its highest score, the mass of its softmax, and its weighted
values. These are folded together in order, by one task or after many, with the same bits either way.
"""

from typing import NamedTuple

import numpy as np

from genai_serving.kernels.layout import LANES, MASS, PAGE, PEAK, SEGMENT, Bytes, Floats, Halves, Indexes
from genai_serving.kernels.operations import (
    END_SEGMENT,
    FIRST_PARTIAL,
    FIRST_ROW,
    FIRST_SEGMENT,
    PARTIAL,
    PARTIAL_COUNT,
    PARTIAL_STRIDE,
    POSITION,
    ROW_COUNT,
    ROW_FIELDS,
    SPAN_FIELDS,
    TABLE,
    Attend,
    Merge,
)
from genai_serving.kernels.source.cache import keys_of
from genai_serving.kernels.source.primitives import inlined, kernel, prefetch, registers, view
from genai_serving.kernels.source.rows import share_of, tasks_for
from genai_serving.kernels.source.tiles import Tile, covering
from genai_serving.kernels.source.vectors import (
    FLOAT_HEIGHTS,
    exp2,
    floats,
    fma,
    larger,
    largest,
    load,
    store,
    total,
)

_LOG2_E = 1.4426950409
_UNSEEN = -1e30
# The queries that go through a page together. Their scores stay in the first-level cache.
_QUERIES = 12
_SCORES = SEGMENT + LANES


class FloatProduct(NamedTuple):
    """`out = left @ right`, or `out += left @ right`. Each has its own distance between rows."""

    left: Floats
    left_stride: int
    right: Halves
    right_stride: int
    depth: int
    out: Floats
    out_stride: int
    adds: bool
    # The `right` that comes next.
    ahead: Halves


@kernel
def count_tasks(attend: Attend, threads: int) -> int:
    return int(attend.placement.span_count.now[0] * attend.heads.kv)


@kernel
def run_task(attend: Attend, task: int, tasks: int, scratch: Bytes) -> None:
    """One span, for the query heads of one KV head."""
    placement, (kv_heads, group, size) = attend.placement, attend.heads
    spans = placement.span_count.now[0]
    head, span = task // spans, placement.spans[task % spans * SPAN_FIELDS :]
    place, count = placement.places[span[FIRST_ROW] * ROW_FIELDS :], span[ROW_COUNT] * group
    table = placement.tables[place[TABLE] :]
    queries = attend.queries[(head * placement.rows.most + span[FIRST_ROW]) * group * size :]
    scores = view(scratch, np.float32)
    fresh, width = scores[_QUERIES * _SCORES :], size + LANES
    partials = attend.partials[(span[FIRST_PARTIAL] * kv_heads + head) * group * width :]

    for query in range(count):
        _empty(partials[(query // group * kv_heads * group + query % group) * width :], size)
    for segment in range(span[FIRST_SEGMENT], span[END_SEGMENT]):
        for first in range(0, count, _QUERIES):
            block = min(_QUERIES, count - first)
            start = (
                max(segment * SEGMENT, place[POSITION] + first // group + 1 - attend.window) // PAGE * PAGE
            )
            end = min((segment + 1) * SEGMENT, place[POSITION] + (first + block - 1) // group + 1)
            if start >= end:
                continue
            _score(attend, head, table, start, end, queries[first * size :], block, scores)
            for i in range(block):
                seen = place[POSITION] + (first + i) // group + 1 - start
                row, summary = scores[i * _SCORES :], fresh[i * width + size :]
                _soften(row, end - start, seen - attend.window, seen, attend.scale, attend.cap, summary)
            _weigh(attend, head, table, start, end, scores, block, fresh)
            for i in range(block):
                token, member = (first + i) // group, (first + i) % group
                _fold(partials[(token * kv_heads * group + member) * width :], fresh[i * width :], size)


@inlined
def _score(
    attend: Attend,
    head: int,
    table: Indexes,
    start: int,
    end: int,
    queries: Floats,
    count: int,
    scores: Floats,
) -> None:
    cache, heads, size = attend.cache, attend.heads, attend.heads.size
    first_values = keys_of(cache, heads, table[start // PAGE], head)[PAGE * size :]
    for token in range(start, end, PAGE):
        keys = keys_of(cache, heads, table[token // PAGE], head)
        ahead = keys_of(cache, heads, table[token // PAGE + 1], head) if token + PAGE < end else first_values
        product = FloatProduct(
            queries, size, keys, PAGE, size, scores[token - start :], _SCORES, False, ahead
        )
        _cover(product, 0, count, 0, -(-min(PAGE, end - token) // LANES))


@inlined
def _weigh(
    attend: Attend, head: int, table: Indexes, start: int, end: int, weights: Floats, count: int, out: Floats
) -> None:
    cache, heads, size = attend.cache, attend.heads, attend.heads.size
    for token in range(start, end, PAGE):
        values = keys_of(cache, heads, table[token // PAGE], head)[PAGE * size :]
        ahead = keys_of(cache, heads, table[min(token + PAGE, end - 1) // PAGE], head)[PAGE * size :]
        left, depth = weights[token - start :], min(PAGE, end - token)
        product = FloatProduct(left, _SCORES, values, size, depth, out, size + LANES, token > start, ahead)
        _cover(product, 0, count, 0, size // LANES)


@kernel
def _soften(
    scores: Floats, count: int, start: int, end: int, scale: float, cap: float, summary: Floats
) -> None:
    """Scores become weights, of which the highest is 1. Only those from `start` to `end` get any."""
    start, end, count = max(start, 0), max(0, min(end, count)), -(-count // LANES) * LANES
    if cap:
        for i in range(0, count, LANES):
            store(scores, i, cap - 2 * cap / (1 + exp2(load(scores, i) * (2 * _LOG2_E * scale / cap))))
        scale = 1.0
    for i in range(min(start, count)):
        scores[i] = _UNSEEN
    for i in range(end, count):
        scores[i] = _UNSEEN
    peaks, masses = floats(_UNSEEN), floats(0)
    for i in range(0, count, LANES):
        peaks = larger(peaks, load(scores, i))
    peak = largest(peaks)
    for i in range(0, count, LANES):
        weights = exp2((load(scores, i) - peak) * (scale * _LOG2_E))
        masses += weights
        store(scores, i, weights)
    summary[PEAK], summary[MASS] = peak * scale * _LOG2_E, total(masses) if start < end else 0


@inlined
def _empty(partial: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store(partial, i, floats(0))
    partial[size + PEAK], partial[size + MASS] = _UNSEEN, 0


@kernel
def _fold(partial: Floats, later: Floats, size: int) -> None:
    if later[size + MASS] == 0:
        return
    peak = max(partial[size + PEAK], later[size + PEAK])
    kept, added = exp2(floats(partial[size + PEAK] - peak)), exp2(floats(later[size + PEAK] - peak))
    for i in range(0, size, LANES):
        store(partial, i, fma(load(later, i), added, load(partial, i) * kept))
    store(partial, size, fma(floats(later[size + MASS]), added, kept * partial[size + MASS]))
    partial[size + PEAK] = peak


def _tile_of(height: int, width: int) -> Tile:
    count = height * width

    @kernel
    def tile(product: FloatProduct, row: int, vector: int) -> None:
        left, right = product.left[row * product.left_stride :], product.right[vector * LANES :]
        out, ahead = product.out[row * product.out_stride + vector * LANES :], product.ahead[vector * LANES :]
        sums, held = registers(floats(0), count), registers(floats(0), width)
        if product.adds:
            for i in range(count):
                sums[i] = load(out, i // width * product.out_stride + i % width * LANES)
        for k in range(product.depth):
            for v in range(width):
                held[v] = load(right, k * product.right_stride + v * LANES)
                if v % 2 == 0:
                    prefetch(ahead, k * product.right_stride + v * LANES)
            for r in range(height):
                factor = floats(left[r * product.left_stride + k])
                for v in range(width):
                    sums[r * width + v] = fma(factor, held[v], sums[r * width + v])
        for i in range(count):
            store(out, i // width * product.out_stride + i % width * LANES, sums[i])

    return tile


_cover = covering(_tile_of, FLOAT_HEIGHTS, ragged=True)


@kernel
def count_merge_tasks(merge: Merge, threads: int) -> int:
    return tasks_for(merge.placement.rows, threads)


@kernel
def run_merge_task(merge: Merge, task: int, tasks: int, scratch: Bytes) -> None:
    heads, size, whole = merge.heads.kv * merge.heads.group, merge.heads.size, view(scratch, np.float32)
    for row in share_of(merge.placement.rows, task, tasks):
        place = merge.placement.places[row * ROW_FIELDS :]
        for head in range(heads):
            _empty(whole, size)
            for part in range(place[PARTIAL_COUNT]):
                index = (place[PARTIAL] + part * place[PARTIAL_STRIDE]) * heads + head
                _fold(whole, merge.partials[index * (size + LANES) :], size)
            for i in range(0, size, LANES):
                store(
                    merge.target, (row * heads + head) * size + i, load(whole, i) * (1 / whole[size + MASS])
                )
