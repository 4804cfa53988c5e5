"""From a matrix of floats to the kernels' form of it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels import operations as ops
from genai_serving.kernels.layout import DEPTH, PANEL, ROTATION, ZERO, Floats, pack, paired, round_up
from genai_serving.kernels.library import load_library
from genai_serving.kernels.targets import chosen_target
from genai_serving.kernels.team import Team
from genai_serving.prepare.native.weights import Linear
from genai_serving.prepare.parallel import parallel_map
from genai_serving.prepare.quantiser import (
    Levels,
    Rounder,
    SixBitRounder,
    channel_energy,
    rotated,
    round_to_eight,
    second_moments,
    smoothing_for,
)


def quantise_matrix(
    linear: Linear, samples: list[Floats], widths: tuple[int, ...], *, gated: bool
) -> tuple[Floats, dict[int, ops.Matrix]]:
    """The gains for its inputs, and the matrix in 8 bits and at each width. `samples` are such inputs."""
    order = paired(np.arange(len(linear.weights))) if gated else None
    bias = np.zeros(len(linear.weights), np.float32) if linear.bias is None else linear.bias
    smoothing = smoothing_for(
        _over_all_rows(channel_energy, samples), np.mean(linear.map_blocks(channel_energy), axis=0)
    )
    rounders: dict[int, Rounder] = {8: round_to_eight}
    if 6 in widths:
        moments = _over_all_rows(lambda rows: second_moments(rotated(rows / smoothing, ROTATION)), samples)
        rounders[6] = SixBitRounder(moments)

    def quantise(block: Floats) -> dict[int, tuple[NDArray[Any], ...]]:
        block = rotated(block * smoothing, ROTATION)
        return {bits: _packed(*rounder(block), bits) for bits, rounder in rounders.items()}

    packed, bias = linear.map_blocks(quantise, order), _whole_panels(paired(bias) if gated else bias)
    matrices = {}
    for bits in rounders:
        panels, offsets, scales = map(
            np.concatenate, zip(*(block.pop(bits) for block in packed), strict=True)
        )
        matrices[bits] = ops.Matrix(len(smoothing), len(scales), bits, panels, offsets, scales, bias)
    # The kernels' rotation has no factor of its own.
    return 1 / smoothing / ROTATION**0.5, matrices


def product_of(source: Floats, gains: Floats, matrix: ops.Matrix) -> Floats:
    count, width = source.shape
    levels, target = (
        np.empty((count, round_up(width, DEPTH)), np.uint8),
        np.empty((count, matrix.outputs), np.float32),
    )
    rounded = ops.Rounded(ops.Rows(np.array([count]), count), levels, count, np.empty(count, np.float32))
    quantise = ops.Quantise(source, width, gains, 0.0, rounded)
    program: list[ops.Operation] = [quantise, ops.Multiply(rounded, matrix, ops.WRITE, target)]
    Team(load_library(chosen_target()), program, threads=1).run()
    return target


def _over_all_rows(mean_of: Callable[[Floats], Floats], samples: list[Floats]) -> Floats:
    rows = sum(map(len, samples))
    return reduce(np.add, parallel_map(lambda sample: mean_of(sample) * (len(sample) / rows), samples))


def _packed(levels: Levels, scales: Floats, bits: int) -> tuple[NDArray[Any], ...]:
    levels = _whole_panels(levels)
    return pack(levels, bits), -ZERO * levels.sum(axis=1, dtype=np.int32), _whole_panels(scales)


def _whole_panels(outputs: NDArray[Any]) -> NDArray[Any]:
    return np.pad(outputs, [(0, -len(outputs) % PANEL), *[(0, 0)] * (outputs.ndim - 1)])
