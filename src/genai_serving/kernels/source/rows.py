"""The operations that take one row at a time."""

import math

import numpy as np

from genai_serving.kernels.layout import DEPTH, LANES, ROTATION, ZERO, Bytes, Floats
from genai_serving.kernels.operations import AddNormed, Keep, Quantise, Rows
from genai_serving.kernels.source.primitives import inlined, kernel, view
from genai_serving.kernels.source.vectors import (
    floats,
    fma,
    hadamard,
    larger,
    largest,
    load,
    magnitude,
    store,
    total,
)


@inlined
def tasks_for(rows: Rows, threads: int) -> int:
    """Fewer than four rows are not worth handing to another thread."""
    return int(min(-(-rows.now[0] // 4), 4 * threads))


@inlined
def share_of(rows: Rows, task: int, tasks: int) -> range:
    return range(rows.now[0] * task // tasks, rows.now[0] * (task + 1) // tasks)


@kernel
def inverse_rms(row: Floats, width: int, epsilon: float) -> float:
    squares = floats(0)
    for i in range(0, width, LANES):
        squares = fma(load(row, i), load(row, i), squares)
    return 1 / math.sqrt(total(squares) / width + epsilon)


@kernel
def count_quantise_tasks(quantise: Quantise, threads: int) -> int:
    return tasks_for(quantise.target.rows, threads)


@kernel
def run_quantise_task(quantise: Quantise, task: int, tasks: int, scratch: Bytes) -> None:
    target, width, rotated = quantise.target, quantise.width, view(scratch, np.float32)
    for row in share_of(target.rows, task, tasks):
        source = quantise.source[row * width :]
        step = _rotate(source, quantise.gains, width, rotated) / (ZERO - 1)
        for start in range(0, width, DEPTH):
            levels = target.levels[start * target.height + row * DEPTH :]
            for i in range(0, min(DEPTH, width - start), LANES):
                store(levels, i, fma(load(rotated, start + i), floats(1 / step), floats(ZERO)))
        target.scales[row] = step * inverse_rms(source, width, quantise.epsilon) if quantise.epsilon else step


@inlined
def _rotate(source: Floats, gains: Floats, width: int, rotated: Floats) -> float:
    """Returns the largest magnitude in the result."""
    peak = floats(1e-20)
    for i in range(0, width, ROTATION):
        a = hadamard(load(source, i) * load(gains, i))
        b = hadamard(load(source, i + LANES) * load(gains, i + LANES))
        c = hadamard(load(source, i + 2 * LANES) * load(gains, i + 2 * LANES))
        d = hadamard(load(source, i + 3 * LANES) * load(gains, i + 3 * LANES))
        a, b, c, d = a + b, a - b, c + d, c - d
        a, b, c, d = a + c, b + d, a - c, b - d
        store(rotated, i, a)
        store(rotated, i + LANES, b)
        store(rotated, i + 2 * LANES, c)
        store(rotated, i + 3 * LANES, d)
        peak = larger(larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))), peak)
    return float(largest(peak))


@kernel
def count_add_tasks(add: AddNormed, threads: int) -> int:
    return tasks_for(add.rows, threads)


@kernel
def run_add_task(add: AddNormed, task: int, tasks: int, scratch: Bytes) -> None:
    for row in share_of(add.rows, task, tasks):
        source, target = add.source[row * add.width :], add.target[row * add.width :]
        scale = inverse_rms(source, add.width, add.epsilon)
        for i in range(0, add.width, LANES):
            store(target, i, fma(load(source, i) * scale, load(add.gains, i), load(target, i)))


@kernel
def count_keep_tasks(keep: Keep, threads: int) -> int:
    """One, since a row may move onto another that has yet to move."""
    return 1


@kernel
def run_keep_task(keep: Keep, task: int, tasks: int, scratch: Bytes) -> None:
    for row in range(keep.rows.now[0]):
        for i in range(0, keep.width, LANES):
            store(keep.buffer, row * keep.width + i, load(keep.buffer, keep.picks[row] * keep.width + i))
