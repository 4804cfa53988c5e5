"""The product with a matrix, against NumPy's exact integers."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from genai_serving.kernels import operations as ops
from genai_serving.kernels.layout import DEPTH, PANEL, ZERO, pack, round_up, unpaired
from genai_serving.prepare.quantiser import round_to_eight
from tests.support.guarded import guarded, rows


def multiply(run, levels, weights, bits, ending=ops.WRITE, *, scale=1.0, bias=0.0, start=0.0):
    (count, inputs), outputs = levels.shape, len(weights)
    padded = np.pad(levels + ZERO, [(0, 0), (0, round_up(inputs, DEPTH) - inputs)])
    with guarded() as guard:
        blocks = guard(padded.reshape(count, -1, DEPTH).swapaxes(0, 1), np.uint8)
        source = ops.Rounded(rows(count), blocks, count, guard(np.ones(count)))
        offsets = guard(-ZERO * weights.sum(axis=1), np.int32)
        scales, biases = (guard(np.broadcast_to(each, outputs)) for each in (scale, bias))
        panels = guard(pack(weights.astype(np.int8), bits), np.uint8)
        matrix = ops.Matrix(inputs, outputs, bits, panels, offsets, scales, biases)
        target = guard(np.full((count, outputs // (2 if ending in (ops.SILU, ops.GELU) else 1)), start))
        run(ops.Multiply(source, matrix, ending, target))
    return target


def operands(count, inputs, outputs, bits):
    random = np.random.default_rng(0)
    weights = random.integers(-32, 32, (outputs, inputs))
    if bits == 8:
        weights = round_to_eight(random.normal(size=weights.shape))[0].astype(int)
    return random.integers(-127, 128, (count, inputs)), weights


@pytest.mark.parametrize("bits", [6, 8])
@settings(max_examples=40)
@given(count=st.integers(1, 40), blocks=st.integers(1, 18), panels=st.integers(1, 7))
@example(count=193, blocks=9, panels=2)
@example(count=512, blocks=1, panels=13)
def test_the_sums_are_exact(run, bits, count, blocks, panels):
    levels, weights = operands(count, 64 * blocks, PANEL * panels, bits)
    np.testing.assert_array_equal(multiply(run, levels, weights, bits), levels @ weights.T)


@pytest.mark.parametrize(("bits", "pair"), [(6, (-32, -32)), (6, (31, 31)), (8, (127, 1)), (8, (-64, -64))])
@pytest.mark.parametrize("count", [1, 30])
def test_the_largest_operands_do_not_saturate(run, bits, pair, count):
    levels, weights = np.full((count, 512), 127), np.tile(pair, (PANEL, 256))
    np.testing.assert_array_equal(multiply(run, levels, weights, bits), levels @ weights.T)


@pytest.mark.parametrize("size", [1e-4, 1e-2])
@pytest.mark.parametrize("ending", [ops.ADD, ops.SILU, ops.GELU])
def test_endings(run, ending, size):
    levels, weights = operands(7, 128, 3 * PANEL, 6)
    scale, bias = np.random.default_rng(1).normal(size=(2, len(weights))) * [[size], [1]]
    product = levels @ weights.T * scale + bias
    x, ups = np.split(unpaired(product), 2, axis=1)
    expected = {
        ops.ADD: product + 5,
        ops.SILU: x * (1 + np.tanh(x / 2)) / 2 * ups,
        ops.GELU: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2 * ups,
    }[ending]
    actual = multiply(run, levels, weights, 6, ending, scale=scale, bias=bias, start=5)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
