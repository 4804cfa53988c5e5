"""From a matrix of floats to the kernels' form of it."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels import operations as ops
from genai_serving.kernels.layout import DEPTH, PANEL, ROTATION, ZERO, Floats, pack, paired, round_up
from genai_serving.kernels.library import load_library
from genai_serving.kernels.targets import chosen_target
from genai_serving.kernels.team import Team
from genai_serving.prepare.native.weights import Linear
from genai_serving.prepare.quantiser import (
    Levels,
    SixBitRounder,
    channel_energy,
    rotated,
    round_to_eight,
    smoothing_for,
)
from genai_serving.system import machine


def quantise_matrix(
    linear: Linear, rows: Floats, widths: Set[int], *, gated: bool
) -> tuple[Floats, dict[int, ops.Matrix]]:
    """The gains for its inputs, and the matrix at each width. `rows` are a sample of those inputs."""
    bias = np.zeros(len(linear.weights), np.float32) if linear.bias is None else linear.bias
    if gated:
        linear, bias = replace(linear, weights=paired(linear.weights)), paired(bias)
    weight_energy = np.mean([channel_energy(block) for block in linear.blocks()], axis=0)
    smoothing = smoothing_for(channel_energy(rows), weight_energy)
    rounders = {
        bits: round_to_eight if bits == 8 else SixBitRounder(rotated(rows / smoothing, ROTATION))
        for bits in widths
    }
    blocks = (rotated(block * smoothing, ROTATION) for block in linear.blocks())
    packed = [
        {bits: _packed(*rounder(block), bits) for bits, rounder in rounders.items()} for block in blocks
    ]
    matrices = {}
    for bits in widths:
        panels, offsets, scales = map(
            np.concatenate, zip(*(block.pop(bits) for block in packed), strict=True)
        )
        matrices[bits] = ops.Matrix(
            len(smoothing), len(scales), bits, panels, offsets, scales, _whole_panels(bias)
        )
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
    Team(load_library(chosen_target()), program, machine.usable_cores()).run()
    return target


def _packed(levels: Levels, scales: Floats, bits: int) -> tuple[NDArray[Any], ...]:
    levels = _whole_panels(levels)
    return pack(levels, bits), -ZERO * levels.sum(axis=1, dtype=np.int32), _whole_panels(scales)


def _whole_panels(outputs: NDArray[Any]) -> NDArray[Any]:
    return np.pad(outputs, [(0, -len(outputs) % PANEL), *[(0, 0)] * (outputs.ndim - 1)])
