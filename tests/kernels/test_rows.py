"""The operations on rows, against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from genai_serving.kernels import operations as ops
from genai_serving.kernels.layout import DEPTH, ROTATION, ZERO, round_up
from genai_serving.prepare.quantiser import rotated
from tests.support.guarded import guarded, rows

COUNTS = st.integers(1, 21)


def normed(values, epsilon):
    return values / np.sqrt(np.square(values).mean(-1, keepdims=True) + epsilon) if epsilon else values


@settings(max_examples=30)
@given(COUNTS, st.integers(1, 19), st.sampled_from([0.0, 1e-5]), st.sampled_from([0, 1e-3, 1, 1e4]))
def test_quantise(run, count, blocks, epsilon, size):
    random, width = np.random.default_rng(0), blocks * ROTATION
    with guarded() as guard:
        source, gains = guard(size * random.normal(size=(count, width))), guard(random.normal(size=width))
        levels = guard(np.zeros((round_up(width, DEPTH) // DEPTH, count, DEPTH)), np.uint8)
        target = ops.Rounded(rows(count), levels, count, guard(np.zeros(count)))
        run(ops.Quantise(source, width, gains, epsilon, target))

    expected = rotated(normed(source, epsilon) * gains, ROTATION) * ROTATION**0.5
    steps = np.abs(expected).max(axis=1, keepdims=True) / 127
    actual = (np.hstack(levels)[:, :width] - float(ZERO)) * target.scales[:, None]
    assert (np.abs(actual - expected) <= 0.501 * steps).all()


@settings(max_examples=15)
@given(COUNTS, st.integers(1, 9))
def test_add_normed(run, count, vectors):
    source, gains, start = np.random.default_rng(0).normal(size=(3, count, 16 * vectors))
    with guarded() as guard:
        target = guard(start)
        run(ops.AddNormed(rows(count), guard(source), 16 * vectors, guard(gains[0]), 0.01, target))
    np.testing.assert_allclose(target, start + normed(source, 0.01) * gains[0], atol=1e-5)


@settings(max_examples=15)
@given(st.sets(st.integers(0, 20)).map(sorted))
def test_keep(run, picks):
    start = np.arange(21 * 48).reshape(21, 48)
    with guarded() as guard:
        buffer, padded = guard(start), guard(np.resize(picks, 21), np.int64)
        run(ops.Keep(ops.Rows(np.array([len(picks)]), 21), padded, 48, buffer))
    np.testing.assert_array_equal(buffer[: len(picks)], start[picks])
