"""Attention over the paged cache. Both of its products are in exact integers.

Each segment of a context gives a partial result: its highest score, the mass of its softmax, and its weighted
values. These are folded together in order, by one task or after many, with the same bits either way.
"""

from typing import NamedTuple

import numpy as np

from genai_serving.kernels.layout import (
    INVERSE_VALUE_SCALE,
    KEY_SCALE,
    LANES,
    LOG_VALUE_SCALE,
    MASS,
    PAGE,
    PEAK,
    SCALE_KINDS,
    SEGMENT,
    Bytes,
    Floats,
    Indexes,
    SignedBytes,
    Sums,
    Words,
)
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
from genai_serving.kernels.source.cache import page_of
from genai_serving.kernels.source.primitives import inlined, kernel, prefetch, registers, view
from genai_serving.kernels.source.rows import share_of, tasks_for
from genai_serving.kernels.source.tiles import Tile, covering
from genai_serving.kernels.source.vectors import (
    WORD_HEIGHTS,
    Vector,
    exp2,
    floats,
    fma,
    larger,
    largest,
    load,
    load_ints,
    load_pairs,
    load_quad,
    only,
    store,
    total,
    word_dot,
    zeros,
)

_LOG2_E = 1.4426950409
_UNSEEN = -1e30
# The queries that go through a page together. Their scores stay in the first-level cache.
_QUERIES = 12
_STRIDE = SEGMENT + 2 * LANES
# The highest weight is 2 to this power. It fits a word, and a segment of such weights times bytes fits a sum.
_TOP = 14.999


class WordProduct(NamedTuple):
    """`out = left @ right`, or `out += left @ right`. Each has its own distance between rows.

    A row of `right` has two neighbouring rows' numbers in pairs, and `depth` counts such rows.
    """

    left: Words
    left_stride: int
    right: Words | SignedBytes
    right_stride: int
    depth: int
    out: Sums
    out_stride: int
    adds: bool
    # The `right` that comes next.
    ahead: Words | SignedBytes


class Workspace(NamedTuple):
    """For some queries and one segment. The first three have `_STRIDE` between their rows."""

    scores: Sums
    weights: Words
    # The scales of the segment's pages, joined.
    scales: Floats
    partials: Floats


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
    first_query = (head * placement.rows.most + span[FIRST_ROW]) * group
    work, width = _workspace(scratch), size + LANES
    partials = attend.partials[(span[FIRST_PARTIAL] * kv_heads + head) * group * width :]

    for query in range(count):
        _empty(partials[(query // group * kv_heads * group + query % group) * width :], size)
    for segment in range(span[FIRST_SEGMENT], span[END_SEGMENT]):
        for first in range(0, count, _QUERIES):
            block = min(_QUERIES, count - first)
            start, end = _reach(attend, place, first // group, (first + block - 1) // group + 1)
            start, end = max(segment * SEGMENT, start) // PAGE * PAGE, min((segment + 1) * SEGMENT, end)
            if start >= end:
                continue
            _score(attend, head, table, start, end, first_query + first, block, work)
            for i in range(block):
                seen = place[(first + i) // group * ROW_FIELDS + POSITION] + 1 - start
                scale = attend.scale * attend.queries.scales[first_query + first + i]
                _soften(work, i, end - start, seen - attend.window, seen, scale, attend.cap, size)
            _weigh(attend, head, table, start, end, block, work)
            for i in range(block):
                token, member = (first + i) // group, (first + i) % group
                _fold(
                    partials[(token * kv_heads * group + member) * width :], work.partials[i * width :], size
                )


@inlined
def _reach(attend: Attend, places: Indexes, first_row: int, end_row: int) -> tuple[int, int]:
    """From the first token that any of these rows sees, to just past the last."""
    low = high = places[first_row * ROW_FIELDS + POSITION]
    for row in range(first_row + 1, end_row):
        position = places[row * ROW_FIELDS + POSITION]
        low, high = min(low, position), max(high, position)
    return low + 1 - attend.window, high + 1


@inlined
def _workspace(scratch: Bytes) -> Workspace:
    rest = view(scratch[6 * _QUERIES * _STRIDE :], np.float32)
    weights = view(scratch[4 * _QUERIES * _STRIDE :], np.int16)
    return Workspace(view(scratch, np.int32), weights, rest, rest[SCALE_KINDS * _STRIDE :])


@inlined
def _score(
    attend: Attend, head: int, table: Indexes, start: int, end: int, query: int, count: int, work: Workspace
) -> None:
    cache, heads, size = attend.cache, attend.heads, attend.heads.size
    queries, first_values = (
        attend.queries.levels[query * size :],
        page_of(cache, heads, table[start // PAGE], head).values,
    )
    for token in range(start, end, PAGE):
        page, scores = page_of(cache, heads, table[token // PAGE], head), work.scores[token - start :]
        ahead = view(first_values, np.int16)
        if token + PAGE < end:
            ahead = page_of(cache, heads, table[token // PAGE + 1], head).keys
        for i in range(0, SCALE_KINDS * PAGE, LANES):
            prefetch(page.scales, i)
        product = WordProduct(queries, size, page.keys, 2 * PAGE, size // 2, scores, _STRIDE, False, ahead)
        _cover(product, 0, count, 0, -(-min(PAGE, end - token) // LANES))
        for kind in range(SCALE_KINDS):
            for i in range(0, PAGE, LANES):
                store(work.scales, kind * _STRIDE + token - start + i, load(page.scales, kind * PAGE + i))


@kernel
def _soften(
    work: Workspace, query: int, count: int, start: int, end: int, scale: float, cap: float, size: int
) -> None:
    """A query's scores become weights for the values' levels. Only those from `start` to `end` get any."""
    start, end, count = max(start, 0), max(0, min(end, count)), -(-count // LANES) * LANES
    scores, weights, scales = work.scores[query * _STRIDE :], work.weights[query * _STRIDE :], work.scales
    powers, peaks, masses = view(scores, np.float32), floats(_UNSEEN), floats(0)
    for i in range(0, count, LANES):
        score = floats(load_ints(scores, i)) * load(scales, KEY_SCALE * _STRIDE + i)
        score = _capped(score * scale, cap) * _LOG2_E if cap else score * (scale * _LOG2_E)
        power = score + load(scales, LOG_VALUE_SCALE * _STRIDE + i)
        if i < start or i + LANES > end:
            power = only(power, start - i, end - i, _UNSEEN)
        store(powers, i, power)
        peaks = larger(power, peaks)
    peak = largest(peaks)
    for i in range(0, count, LANES):
        weight = exp2(load(powers, i) - peak + _TOP)
        mass = weight * load(scales, INVERSE_VALUE_SCALE * _STRIDE + i)
        masses += only(mass, start - i, end - i, 0) if i < start or i + LANES > end else mass
        store(weights, i, weight)
    summary = work.partials[query * (size + LANES) + size :]
    summary[PEAK], summary[MASS] = peak, total(masses)


@inlined
def _capped(scores: Vector, cap: float) -> Vector:
    return cap - 2 * cap / (1 + exp2(scores * (2 * _LOG2_E / cap)))


@inlined
def _weigh(
    attend: Attend, head: int, table: Indexes, start: int, end: int, count: int, work: Workspace
) -> None:
    cache, heads, size = attend.cache, attend.heads, attend.heads.size
    sums, width = view(work.partials, np.int32), size + LANES
    for token in range(start, end, PAGE):
        values = page_of(cache, heads, table[token // PAGE], head).values
        ahead = page_of(cache, heads, table[min(token + PAGE, end - 1) // PAGE], head).values
        weights, depth = work.weights[token - start :], (min(PAGE, end - token) + 1) // 2
        product = WordProduct(weights, _STRIDE, values, 2 * size, depth, sums, width, token > start, ahead)
        _cover(product, 0, count, 0, size // LANES)
    for query in range(count):
        for i in range(query * width, query * width + size, LANES):
            store(work.partials, i, floats(load_ints(sums, i)))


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
    def tile(product: WordProduct, row: int, vector: int) -> None:
        left, out = (
            product.left[row * product.left_stride :],
            product.out[row * product.out_stride + vector * LANES :],
        )
        right, ahead = product.right[2 * vector * LANES :], product.ahead[2 * vector * LANES :]
        sums, held = registers(zeros(), count), registers(zeros(), width)
        if product.adds:
            for i in range(count):
                sums[i] = load_ints(out, i // width * product.out_stride + i % width * LANES)
        for k in range(product.depth):
            for v in range(width):
                held[v] = load_pairs(right, k * product.right_stride + 2 * v * LANES)
                prefetch(ahead, k * product.right_stride + 2 * v * LANES)
            for r in range(height):
                factors = load_quad(left, r * product.left_stride + 2 * k)
                for v in range(width):
                    sums[r * width + v] = word_dot(sums[r * width + v], factors, held[v])
        for i in range(count):
            store(out, i // width * product.out_stride + i % width * LANES, sums[i])

    return tile


_cover = covering(_tile_of, WORD_HEIGHTS, ragged=True)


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
