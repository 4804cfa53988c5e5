"""On ONNX Runtime, each family's logits against transformers', alone and in mixed batches."""

import numpy as np
import pytest

from genai_serving.prepare.measure import divergence
from genai_serving.runners.genai import GenaiRunner
from genai_serving.runners.onnx.batched import BatchedRunner
from tests.support.logits import assert_close, open_runner, random_tokens, reference_logits, rows_of, run_rows
from tests.support.tiny import PHI3_LENGTHS, WINDOW, write_export


def assert_agrees_with_transformers(runner, source, rows):
    assert isinstance(runner, BatchedRunner)
    for row, in_batch in zip(rows, run_rows(runner, rows), strict=True):
        expected = reference_logits(source, row)
        assert_close(in_batch, expected)
        assert_close(run_rows(runner, [row])[0], expected)


@pytest.mark.parametrize(
    "family", ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi4", "phi4-mini"]
)
def test_family(safetensors, family):
    runner = open_runner(safetensors(family), precision="fp32")
    assert_agrees_with_transformers(runner, safetensors(family), rows_of([255, 1, 40, 128, 129]))


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "gemma2"])
def test_int8_keeps_biases_norms_and_tied_weights(safetensors, family):
    row = random_tokens(100)
    (logits,) = run_rows(open_runner(safetensors(family), precision="int8", runner="batched"), [row])
    assert 0 < divergence(reference_logits(safetensors(family), row), logits) < 0.01


@pytest.mark.parametrize("family", PHI3_LENGTHS)
@pytest.mark.parametrize("builder", ["today's", "early", "early, rotary outside"])
def test_phi3_on_both_sides_of_its_threshold(safetensors, published, family, builder):
    early = ("fp32", "cpu", "outside") if "outside" in builder else ("fp32",)
    model = safetensors(family) if builder == "today's" else published(family, *early)
    runner = open_runner(model, precision="fp32")
    assert_agrees_with_transformers(runner, safetensors(family), rows_of(PHI3_LENGTHS[family]))


def test_the_window_matters_to_the_fixture(safetensors):
    source, row = safetensors("phi3-4k"), random_tokens(WINDOW + 1)
    error = np.abs(reference_logits(source, row) - reference_logits(source, row, sliding_window=WINDOW - 1))
    assert error[: WINDOW - 1].max() < 1e-4
    unbounded = reference_logits(source, longer := random_tokens(WINDOW + 150), sliding_window=None)
    assert np.abs(unbounded - reference_logits(source, longer)).max() > 0.1


@pytest.mark.parametrize("builder", ["today's", "early"])
def test_the_genai_runner_keeps_the_window(safetensors, published, builder):
    source, row = safetensors("phi3-4k"), random_tokens(WINDOW + 150)
    runner = open_runner(source if builder == "today's" else published("phi3-4k", "fp32"), runner="genai")
    assert isinstance(runner, GenaiRunner)
    assert_close(run_rows(runner, [row])[0], reference_logits(source, row))


@pytest.mark.parametrize("family", PHI3_LENGTHS)
@pytest.mark.parametrize("builder", ["today's", "early"])
def test_int4_agrees_with_the_genai_runner(safetensors, published, family, builder):
    """The kernel rounds activations to 8 bits, so a rounding can flip: hence KL, not single logits."""
    model = safetensors(family) if builder == "today's" else published(family, "int4")
    batched = open_runner(model, precision="int4")
    genai = open_runner(
        model, precision="int4", runner="genai", max_context=4400 if "128k" in family else None
    )
    assert isinstance(batched, BatchedRunner)
    rows = rows_of(PHI3_LENGTHS[family])
    for row, logits in zip(rows, run_rows(batched, rows), strict=True):
        (expected,) = run_rows(genai, [row], decoded=0)
        assert divergence(expected, logits) < 1e-4
        assert divergence(expected[-5:], logits[-5:]) < 1e-3


@pytest.mark.parametrize("precision", ["fp16", "int4"])
def test_a_cuda_export_runs_with_fp16_inputs_and_kv(published, precision):
    model, rows = published("phi3-4k", precision, "cuda"), rows_of([WINDOW + 20, 9])
    batched, genai = open_runner(model, device="cpu"), open_runner(model, device="cpu", runner="genai")
    assert isinstance(batched, BatchedRunner)
    for row, logits in zip(rows, run_rows(batched, rows), strict=True):
        assert logits.dtype == np.float32
        assert divergence(run_rows(genai, [row])[0], logits) < 1e-3


@pytest.mark.parametrize("family", PHI3_LENGTHS)
def test_todays_fp16_cuda_export_agrees_with_transformers(safetensors, tmp_path, family):
    source, rows = safetensors(family), rows_of(PHI3_LENGTHS[family][:2])
    runner = open_runner(write_export(source, tmp_path / "export", precision="fp16", provider="cuda"))
    assert isinstance(runner, BatchedRunner)
    for row, logits in zip(rows, run_rows(runner, rows), strict=True):
        assert divergence(reference_logits(source, row)[-100:], logits[-100:]) < 1e-3
