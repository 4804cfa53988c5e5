"""Rounded activations times a matrix, in exact integers."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from genai_serving.kernels.layout import DEPTH, LANES, PANEL, VECTOR_BYTES, Bytes, Floats, Sums
from genai_serving.kernels.operations import ADD, GELU, SILU, Multiply
from genai_serving.kernels.source.primitives import inlined, kernel, prefetch, registers, view
from genai_serving.kernels.source.tiles import Tile, covering
from genai_serving.kernels.source.vectors import (
    BYTE_HEIGHTS,
    UNPACKING_HEIGHTS,
    Vector,
    centred,
    dot,
    exp2,
    floats,
    fma,
    load,
    load_ints,
    load_quad,
    small_dot,
    store,
    zeros,
)

# The rows that go through a panel together. Their activations stay in the second-level cache.
_BLOCK_ROWS = 192
# Tiles for up to this many rows unpack six bits as they read them. More rows share an unpacked copy.
_FEW_ROWS = UNPACKING_HEIGHTS[0] ** 2
# Unpacking takes about as long as this many rows, and fetches that share of the next block.
_UNPACKING_ROWS = 2
# How far ahead a lone tile fetches. Several have the time to fetch the whole of the next block.
_NEAR = 4096
# Tasks for each thread, so that the others can take over the share of one that falls behind.
_TASKS_WHEN_FEW, _TASKS_WHEN_MANY = 2, 8


class ByteProduct(NamedTuple):
    """Up to DEPTH inputs of one panel."""

    levels: Bytes
    weights: Bytes
    depth: int
    sums: Sums
    # The weights that come next. Each tile fetches a share, as large as its share of the sums.
    ahead: Bytes
    bytes_per_sum: int


@kernel
def count_tasks(multiply: Multiply, threads: int) -> int:
    rows = multiply.source.rows.now[0]
    units = -(-rows // _BLOCK_ROWS) * (multiply.matrix.outputs // PANEL)
    return int(min(units, threads * (_TASKS_WHEN_FEW if rows < 32 else _TASKS_WHEN_MANY)))


@kernel
def run_task(multiply: Multiply, task: int, tasks: int, scratch: Bytes) -> None:
    rows, panels = multiply.source.rows.now[0], multiply.matrix.outputs // PANEL
    blocks = -(-rows // _BLOCK_ROWS)
    sums = view(scratch[DEPTH * PANEL :], np.int32)
    for unit in range(blocks * panels * task // tasks, blocks * panels * (task + 1) // tasks):
        block, panel = unit // panels, unit % panels
        first, end = rows * block // blocks, rows * (block + 1) // blocks
        _sum_panel(multiply, panel, first, end - first, sums, scratch)
        for row in range(first, end):
            _finish(multiply, panel, row, sums[(row - first) * PANEL :])


@inlined
def _sum_panel(multiply: Multiply, panel: int, first: int, rows: int, sums: Sums, unpacked: Bytes) -> None:
    source, matrix = multiply.source, multiply.matrix
    for row in range(rows):
        for column in range(0, PANEL, LANES):
            store(sums, row * PANEL + column, load_ints(matrix.offsets, panel * PANEL + column))
    bytes_per_input = PANEL * matrix.bits // 8
    for start in range(0, matrix.inputs, DEPTH):
        depth = min(DEPTH, matrix.inputs - start)
        levels = source.levels[start * source.height + first * DEPTH :]
        weights, size = (
            matrix.panels[(panel * matrix.inputs + start) * bytes_per_input :],
            depth * bytes_per_input,
        )
        ahead, share = weights[_NEAR if rows <= UNPACKING_HEIGHTS[0] else size :], -(-size // (4 * rows))
        if matrix.bits == 8:
            _cover_eight(ByteProduct(levels, weights, depth, sums, ahead, share), 0, rows, 0, 4)
        elif rows <= _FEW_ROWS:
            _cover_packed(ByteProduct(levels, weights, depth, sums, ahead, share), 0, rows, 0, 4)
        else:
            fetched = size * _UNPACKING_ROWS // (_UNPACKING_ROWS + rows)
            _unpack_all(weights, depth, unpacked, ahead, -(-fetched // (3 * depth // 4)))
            ahead, share = ahead[fetched:], -(-(size - fetched) // (4 * rows))
            _cover_six(ByteProduct(levels, unpacked, depth, sums, ahead, share), 0, rows, 0, 4)


@inlined
def _unpack(weights: Bytes, quad: int, vectors: Vector) -> None:
    """The four vectors of a panel for four of its inputs."""
    a = load_ints(weights, 3 * quad * VECTOR_BYTES)
    b = load_ints(weights, (3 * quad + 1) * VECTOR_BYTES)
    c = load_ints(weights, (3 * quad + 2) * VECTOR_BYTES)
    vectors[0] = centred(a & 0x3F3F3F3F)
    vectors[1] = centred(b & 0x3F3F3F3F)
    vectors[2] = centred(c & 0x3F3F3F3F)
    vectors[3] = centred(a >> 6 & 0x03030303 | b >> 4 & 0x0C0C0C0C | c >> 2 & 0x30303030)


@kernel
def _unpack_all(weights: Bytes, depth: int, unpacked: Bytes, ahead: Bytes, pace: int) -> None:
    vectors = registers(zeros(), 4)
    for quad in range(depth // 4):
        for line in range(3):
            prefetch(ahead, (3 * quad + line) * pace)
        _unpack(weights, quad, vectors)
        for v in range(4):
            store(unpacked, (4 * quad + v) * VECTOR_BYTES, vectors[v])


@cache
def _tile_of(add_products: Callable[..., Vector], packed: bool, height: int, width: int) -> Tile:
    count, lines = height * width, 2 * width

    @kernel
    def tile(product: ByteProduct, row: int, vector: int) -> None:
        levels, weights = product.levels[row * DEPTH :], product.weights[vector * VECTOR_BYTES :]
        out, turns = product.sums[row * PANEL + vector * LANES :], product.depth // 8
        ahead = product.ahead[(4 * row + vector * height) * product.bytes_per_sum :]
        pace = -(-count * product.bytes_per_sum // (turns * lines))
        sums, low, high = registers(zeros(), count), registers(zeros(), 4), registers(zeros(), 4)
        for i in range(count):
            sums[i] = load_ints(out, i // width * PANEL + i % width * LANES)
        for turn in range(turns):
            for line in range(lines):
                prefetch(ahead, (turn * lines + line) * pace)
            if packed:
                _unpack(weights, 2 * turn, low)
                _unpack(weights, 2 * turn + 1, high)
            else:
                for v in range(width):
                    low[v] = load_ints(weights, (8 * turn + v) * VECTOR_BYTES)
                    high[v] = load_ints(weights, (8 * turn + 4 + v) * VECTOR_BYTES)
            for r in range(height):
                first, second = (
                    load_quad(levels, r * DEPTH + 8 * turn),
                    load_quad(levels, r * DEPTH + 8 * turn + 4),
                )
                for v in range(width):
                    sums[r * width + v] = add_products(sums[r * width + v], first, low[v], second, high[v])
        for i in range(count):
            store(out, i // width * PANEL + i % width * LANES, sums[i])

    return tile


_cover_eight = covering(partial(_tile_of, dot, False), BYTE_HEIGHTS, ragged=False)
_cover_six = covering(partial(_tile_of, small_dot, False), BYTE_HEIGHTS, ragged=False)
_cover_packed = covering(partial(_tile_of, small_dot, True), UNPACKING_HEIGHTS, ragged=False)


@inlined
def _finish(multiply: Multiply, panel: int, row: int, sums: Sums) -> None:
    matrix, row_scale = multiply.matrix, multiply.source.scales[row]
    results = registers(floats(0), 4)
    for v in range(4):
        scales = load(matrix.scales, panel * PANEL + v * LANES) * row_scale
        results[v] = fma(
            floats(load_ints(sums, v * LANES)), scales, load(matrix.bias, panel * PANEL + v * LANES)
        )
    start = row * matrix.outputs + panel * PANEL
    if multiply.ending == SILU or multiply.ending == GELU:
        gated: Floats = multiply.target[start // 2 :]
        for v in range(2):
            store(gated, v * LANES, _activation(results[v], multiply.ending) * results[v + 2])
    else:
        out = multiply.target[start:]
        for v in range(4):
            store(out, v * LANES, results[v] + load(out, v * LANES) if multiply.ending == ADD else results[v])


@inlined
def _activation(x: Vector, kind: int) -> Vector:
    """Both are `x` times a sigmoid: of `x` itself, or for GELU's tanh form, of a cubic."""
    argument = x * (1.5957691216 + 0.0713548163 * x * x) if kind == GELU else x
    return x / (1 + exp2(argument * -1.4426950409))
