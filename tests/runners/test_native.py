"""The native runner: each family against transformers, on every target, and the same to the bit."""

import numpy as np
import pytest

from genai_serving.kernels.layout import PAGE, SEGMENT
from genai_serving.kernels.targets import VARIABLE, usable_targets
from genai_serving.prepare.measure import divergence
from genai_serving.runners.base import Chunk, Kind, Prefix
from genai_serving.runners.native.runner import NativeRunner
from tests.support.logits import open_runner, random_tokens, reference_logits, rows_of, run_rows
from tests.support.tiny import NATIVE_FAMILIES, PHI3_LENGTHS, write_export

# Rounding gives the tiny models a KL below this in int8. A wrong window or rotary table gives over 0.1.
ROUNDING = 0.005


def open_int8(model):
    """With a budget for all the rows, however much of the memory other tests' models have been promised."""
    return open_runner(model, precision="int8", kv_cache_gb=1)


def assert_agrees(runner, rows, expected_of):
    assert isinstance(runner, NativeRunner)
    for row, logits in zip(rows, run_rows(runner, rows), strict=True):
        expected = expected_of(row)
        assert divergence(expected, logits) < ROUNDING
        assert divergence(expected[-20:], logits[-20:]) < 2 * ROUNDING
        np.testing.assert_array_equal(run_rows(runner, [row], decoded=0)[0], logits)


@pytest.mark.parametrize("family", NATIVE_FAMILIES)
def test_family(safetensors, family):
    source = safetensors(family)
    rows = rows_of(PHI3_LENGTHS.get(family, [255, 9, 40, 128, 129]))
    assert_agrees(open_int8(source), rows, lambda row: reference_logits(source, row))


@pytest.mark.parametrize("family", PHI3_LENGTHS)
@pytest.mark.parametrize("builder", ["today's", "early", "early, rotary outside"])
def test_phi3s_exports_on_both_sides_of_its_threshold(safetensors, published, tmp_path, family, builder):
    source, early = safetensors(family), ("fp32", "cpu", "outside") if "outside" in builder else ("fp32",)
    export = write_export(source, tmp_path / "export") if builder == "today's" else published(family, *early)
    runner = open_int8(export)
    assert_agrees(runner, rows_of(PHI3_LENGTHS[family]), lambda row: reference_logits(source, row))


@pytest.mark.parametrize("family", PHI3_LENGTHS)
def test_a_published_int4_export_agrees_with_its_own_weights(published, family):
    export = published(family, "int4")
    as_published = open_runner(export, precision="int4")
    runner, rows = open_int8(export), rows_of(PHI3_LENGTHS[family][:2])
    assert_agrees(runner, rows, lambda row: run_rows(as_published, [row])[0])


def test_an_export_with_biases(safetensors, tmp_path):
    source = safetensors("qwen2")
    runner = open_int8(write_export(source, tmp_path / "export"))
    assert_agrees(runner, rows_of([255]), lambda row: reference_logits(source, row))


@pytest.mark.parametrize("target", [target.name for target in usable_targets()])
def test_a_real_model_on_every_target_whatever_the_batch_and_the_threads(smol, monkeypatch, target):
    rows = rows_of([70, 2, 33] if target == "plain" else [SEGMENT + 9, 2, 200, 33])
    (fastest,) = run_rows(open_runner(smol), rows[:1])
    monkeypatch.setenv(VARIABLE, target)
    alone, together = open_runner(smol, threads=1), run_rows(open_runner(smol, threads=3), rows)
    assert divergence(fastest, together[0]) < 0.01
    for row, logits in zip(rows, together, strict=True):
        np.testing.assert_array_equal(run_rows(alone, [row], decoded=0)[0], logits)


def test_a_shared_prefix_is_held_once_and_each_slot_goes_its_own_way(safetensors):
    runner, row, endings = open_runner(safetensors("gemma3")), random_tokens(200), [[7, 8], [9, 10]]
    expected = [run_rows(runner, [row[:150] + ending])[0][-2:] for ending in endings]

    cache, kind = runner.new_cache(), Kind(None, False)
    first, _ = cache.claim(Prefix([], kind))
    runner.run([Chunk(first, 0, row, 0)])
    cache.commit(first, row)
    cache.release(first)
    seats = [cache.claim(Prefix(row[:150] + ending, kind)) for ending in endings]
    results = runner.run([Chunk(*seat, ending, 2) for seat, ending in zip(seats, endings, strict=True)])
    np.testing.assert_array_equal(results, expected)
    assert cache._pool.in_use == 150 // PAGE + 2
