import psutil
import pytest

from genai_serving.core.errors import ModelError
from genai_serving.prepare.measure import divergence
from genai_serving.runners.base import Chunk
from genai_serving.runners.onnx import batched
from genai_serving.runners.onnx.kv import DeviceMemory, HostMemory
from tests.support.logits import assert_close, open_runner, random_tokens, run_rows

ROWS = [random_tokens(length, seed) for seed, length in enumerate([257, 2, 300, 33])]


def test_agrees_with_the_genai_runner_on_a_real_model(smol):
    genai = open_runner(smol, precision="fp32", runner="genai", max_context=512)
    for row, logits in zip(ROWS, run_rows(open_runner(smol, precision="fp32"), ROWS), strict=True):
        assert_close(logits, run_rows(genai, [row])[0])


def test_int8_rows_differ_from_those_run_alone_by_no_more_than_rounding(smol):
    runner = open_runner(smol, runner="batched")
    for row, logits in zip(ROWS, run_rows(runner, ROWS), strict=True):
        assert divergence(run_rows(runner, [row], decoded=0)[0], logits) < 0.02


@pytest.mark.parametrize("memory", ["host", "device"])
def test_a_slot_can_be_copied_cut_short_and_continued(safetensors, monkeypatch, memory):
    if memory == "device":
        monkeypatch.setattr(
            batched, "HostMemory", lambda *kv: DeviceMemory(*kv, "cpu", ["CPUExecutionProvider"])
        )
    runner, row, ending = open_runner(safetensors("llama"), precision="fp32"), random_tokens(200), [7, 8, 9]
    (expected,) = run_rows(runner, [row[:150] + ending])

    runner.run([Chunk(3, 0, row, 0)])
    runner.copy(3, 5, 150)
    runner.trim(3, 150)
    for logits in runner.run([Chunk(3, 150, ending, 2), Chunk(5, 150, ending, 2)]):
        assert_close(logits, expected[-2:])


def test_the_genai_runner_can_be_cut_short(safetensors):
    runner, row = open_runner(safetensors("llama"), runner="genai"), random_tokens(60)
    (expected,) = run_rows(runner, [row])
    assert_close(runner.run([Chunk(0, 40, row[40:50], 10)])[0], expected[40:50])


def test_host_memory_is_taken_when_written_and_given_back():
    def resident_mb():
        return psutil.Process().memory_info().rss / 2**20

    before = resident_mb()
    memory = HostMemory(64, (32, 32, 4096, 96), "float32")  # Phi-3 mini's: 96 GB if it were all taken
    assert resident_mb() - before < 10
    memory.copy(0, 1, 256)
    assert 180 < resident_mb() - before < 220
    memory.trim(1, 0)
    assert resident_mb() - before < 20


def test_a_small_budget_shortens_the_context(safetensors, caplog):
    runner = open_runner(safetensors("llama"), precision="fp32", kv_cache_gb=100 * 512 / 2**30)
    assert runner.capacity.context == runner.capacity.tokens == 100
    assert "cut to that from 256" in caplog.text


@pytest.mark.parametrize("option", [{"max_context": 257}, {"kv_cache_gb": 1e-6}])
def test_impossible_resources_are_refused_by_name(safetensors, option):
    with pytest.raises(ModelError, match=next(iter(option))):
        open_runner(safetensors("llama"), precision="fp32", **option)
