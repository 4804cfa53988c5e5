"""Integer weights for activations of eight bits. This knows only matrices, as `[outputs, inputs]`.

A few channels of a language model's activations are far larger than the rest, and would take all
8 bits. Two exact transforms tame them first. Smoothing moves part of each channel's size into the
weights, and a block Hadamard rotation spreads what is left. Each token then gets its own scale, so the
rows of a batch never affect each other.
"""

import itertools
from collections.abc import Callable
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats

Levels = NDArray[np.int8]
# From weights to integers, and a scale for each output.
Rounder = Callable[[Floats], tuple[Levels, Floats]]

TOP_LEVEL = 127
# Added to relative energies, so that a channel that was quiet in calibration is not blown up.
_ENERGY_FLOOR = 0.02
# Rounding errors are passed on within groups of up to this many inputs. The time grows with it.
_GROUP = 256
# The share of an input's energy that is taken for noise, since a sample shows only some of a model's uses.
_DAMPING = 0.1
_RUN = 32
_LOWEST, _HIGHEST = np.float32(-32), np.float32(31)


def channel_energy(rows: Floats) -> Floats:
    """Each channel's mean square, with every row first brought to a mean square of 1."""
    squares = np.square(rows)
    return np.asarray(1 / (squares.mean(axis=1) + 1e-20) @ squares / len(rows))


def smoothing_for(activation_energy: Floats, weight_energy: Floats) -> Floats:
    """Activations are divided by this, and weights are multiplied."""
    return np.asarray(((activation_energy + _ENERGY_FLOOR) / (weight_energy + _ENERGY_FLOOR)) ** 0.25)


@cache
def hadamard(width: int) -> Floats:
    """It is its own inverse."""
    signs = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (width.bit_length() - 1))
    return np.asarray(signs / np.sqrt(width), np.float32)


def rotated(rows: Floats, width: int) -> Floats:
    return (rows.reshape(-1, width) @ hadamard(width)).reshape(rows.shape)


def round_to_eight(weights: Floats) -> tuple[Levels, Floats]:
    """Without VNNI, x86 kernels add the products of neighbouring inputs in 16 bits, and saturate. That
    cannot happen while each such pair of weights sums to at most 128 in size.
    """
    scales = np.maximum(_peaks(weights[:, ::2] + weights[:, 1::2]), _peaks(weights)) / TOP_LEVEL
    return np.rint(weights / scales[:, None]).astype(np.int8), scales.astype(np.float32)


def second_moments(rows: Floats) -> Floats:
    """`[groups, inputs, inputs]`, with every row first brought to a mean square of 1."""
    tokens, width = rows.shape
    rows = rows / np.sqrt(np.einsum("ij,ij->i", rows, rows)[:, None] * (tokens / width) + 1e-20)
    count = next(count for count in itertools.count(-(-width // _GROUP)) if width % count == 0)
    return np.stack([columns.T @ columns for columns in np.split(rows, count, axis=1)])


class SixBitRounder:
    """Rounds one input's weights at a time, and lets the others make up for the error, as GPTQ does.

    With the activations' second moments as `L @ L.T`, errors `e` change the outputs by `|e @ L|`.
    Entry `k` of that depends only on the inputs from `k` on, so going backwards each can be kept small.
    """

    def __init__(self, moments: Floats) -> None:
        lower = np.linalg.cholesky(moments + _DAMPING * np.eye(moments.shape[1], dtype=np.float32))
        self._feedback = np.ascontiguousarray((lower / lower.diagonal(0, 1, 2)[:, None]).swapaxes(1, 2))

    def __call__(self, weights: Floats) -> tuple[Levels, Floats]:
        """The inputs are taken in runs, so that most of the work is one product for each run."""
        scales, feedback = _peaks(weights) / 31.5, self._feedback
        # `[groups, inputs, outputs]`. An input's weights become its errors once it is rounded.
        errors = np.divide(weights.T, scales, order="C").reshape(*feedback.shape[:2], -1)
        levels = np.empty(errors.shape, np.int8)
        for end in range(errors.shape[1], 0, -_RUN):
            start = max(0, end - _RUN)
            aims = feedback[:, start:end, end:] @ errors[:, end:]
            for k in reversed(range(start, end)):
                aim = aims[:, k - start]
                aim += (feedback[:, k, None, k:end] @ errors[:, k:end])[:, 0]  # its own has a factor of 1
                errors[:, k] -= np.rint(aim, out=aim).clip(_LOWEST, _HIGHEST, out=aim)
            levels[:, start:end] = aims
        return levels.reshape(-1, len(weights)).T, scales


def _peaks(rows: Floats) -> Floats:
    return np.asarray(np.maximum(rows.max(axis=1), -rows.min(axis=1)).clip(min=1e-20))
