"""Integer weights for activations of eight bits. This knows only matrices, as `[outputs, inputs]`.

A few channels of a language model's activations are far larger than the rest, and would take all
8 bits. Two exact transforms tame them first. Smoothing moves part of each channel's size into the
weights, and a block Hadamard rotation spreads what is left. Each token then gets its own scale, so the
rows of a batch never affect each other.
"""

import itertools
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats

Levels = NDArray[np.int8]

TOP_LEVEL = 127
# Added to relative energies, so that a channel that was quiet in calibration is not blown up.
_ENERGY_FLOOR = 0.02
# Rounding errors are passed on within groups of up to this many inputs. The time grows with it.
_GROUP = 2048
# The share of an input's energy that is taken for noise, since a sample shows only some of a model's uses.
_DAMPING = 0.1
_RUN = 32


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
    """Integers, and a scale for each output.

    Without VNNI, x86 kernels add the products of neighbouring inputs in 16 bits, and saturate. That
    cannot happen while each such pair of weights sums to at most 128 in size.
    """
    scales = np.maximum(_peaks(weights[:, ::2] + weights[:, 1::2]), _peaks(weights)) / TOP_LEVEL
    return np.rint(weights / scales[:, None]).astype(np.int8), scales


class SixBitRounder:
    """Rounds one input's weights at a time, and lets the others make up for the error, as GPTQ does.

    With the activations' second moments as `L @ L.T`, errors `e` change the outputs by `|e @ L|`.
    Entry `k` of that depends only on the inputs from `k` on, so going backwards each can be kept small.
    """

    def __init__(self, activations: Floats) -> None:
        rows = activations / np.sqrt(np.square(activations).mean(axis=1, keepdims=True) + 1e-20)
        width, self._groups = rows.shape[1], []
        count = -(-width // _GROUP)
        for start, end in itertools.pairwise(width * group // count for group in range(count + 1)):
            columns = np.ascontiguousarray(rows[:, start:end])
            moments = columns.T @ columns
            moments[np.diag_indices(end - start)] += _DAMPING * len(rows)
            lower = np.linalg.cholesky(moments)
            self._groups.append((slice(start, end), np.ascontiguousarray((lower / lower.diagonal()).T)))

    def __call__(self, weights: Floats) -> tuple[Levels, Floats]:
        scales = _peaks(weights) / 31.5
        exact = np.divide(weights.T, scales, order="C")
        levels = np.empty(exact.shape, np.int8)
        for inputs, feedback in self._groups:
            _round_backwards(exact[inputs], feedback, levels[inputs])
        return levels.T, scales


def _round_backwards(errors: Floats, feedback: Floats, levels: Levels) -> None:
    """`errors` comes as the weights, `[inputs, outputs]`. In runs, most of the work is one product."""
    for end in range(len(errors), 0, -_RUN):
        start = max(0, end - _RUN)
        aims = feedback[start:end, end:] @ errors[end:]
        for k in reversed(range(start, end)):
            aim = aims[k - start]
            aim += feedback[k, k:end] @ errors[k:end]  # its own weight has a factor of 1
            np.minimum(np.maximum(np.rint(aim, out=aim), -32, out=aim), 31, out=aim)
            errors[k] -= aim
        levels[start:end] = aims


def _peaks(rows: Floats) -> Floats:
    return np.asarray(np.maximum(rows.max(axis=1), -rows.min(axis=1)).clip(min=1e-20))
