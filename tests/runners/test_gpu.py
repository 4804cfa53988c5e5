"""Run with `pytest -m gpu`."""

import pytest
import torch
import transformers

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.core.requests import Chat, Request
from genai_serving.core.settings import ModelSettings, Resources
from genai_serving.events import collect
from genai_serving.prepare.measure import divergence
from genai_serving.runners.base import Chunk
from genai_serving.runners.onnx.batched import BatchedRunner
from genai_serving.runners.torch import PackedRunner, runner_for
from tests.support.logits import open_runner, random_tokens, reference_logits, rows_of, run_rows
from tests.support.tiny import ROTARY_SWITCH, WINDOW

pytestmark = pytest.mark.gpu

ON_GPU = {"device": "cuda", "kv_cache_gb": 0.5}


def assert_agrees_with_transformers(runner, source, lengths, tolerance=1e-3):
    rows = rows_of(lengths)
    for row, logits in zip(rows, run_rows(runner, rows), strict=True):
        expected = reference_logits(source, row)
        assert divergence(expected[-100:], logits[-100:]) < tolerance
        assert divergence(expected[-3:], logits[-3:]) < 3 * tolerance


@pytest.mark.parametrize(
    "family", ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi4", "phi4-mini", "phi3-head-96"]
)
def test_family(safetensors, family):
    runner = open_runner(safetensors(family), **ON_GPU)
    assert isinstance(runner, BatchedRunner)
    assert_agrees_with_transformers(runner, safetensors(family), [255, 1, 40, 128, 129])


@pytest.mark.parametrize(
    ("family", "length"), [("phi3-4k", WINDOW + 150), ("phi3-128k", ROTARY_SWITCH + 150)]
)
@pytest.mark.parametrize("builder", ["today's", "early"])
def test_phi3_past_its_threshold(safetensors, published, family, length, builder):
    runner = open_runner(
        safetensors(family) if builder == "today's" else published(family, "fp16", "cuda"), **ON_GPU
    )
    assert isinstance(runner, BatchedRunner)
    assert_agrees_with_transformers(runner, safetensors(family), [length, 9])


def test_int4_agrees_with_the_genai_runner_after_a_copy(published):
    model, row = published("phi3-4k", "int4", "cuda"), random_tokens(200)
    (expected,) = run_rows(open_runner(model, runner="genai", **ON_GPU), [row])
    runner = open_runner(model, **ON_GPU)
    runner.run([Chunk(0, 0, row[:150], 0)])
    runner.copy(0, 2, 150)
    assert divergence(expected[150:], runner.run([Chunk(2, 150, row[150:], 50)])[0]) < 1e-3


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen3"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 1e-2)])
def test_torch_batches_in_sixteen_bits(safetensors, family, dtype, tolerance):
    model = transformers.AutoModelForCausalLM.from_pretrained(safetensors(family), dtype=dtype).cuda()
    runner = runner_for(model, Resources(kv_cache_gb=0.5))
    assert isinstance(runner, PackedRunner)
    assert_agrees_with_transformers(runner, safetensors(family), [200, 1, 40], tolerance)


@pytest.mark.anyio
async def test_auto_serves_a_real_model_on_the_gpu(smol):
    backend = OnnxBackend(ModelSettings(model=str(smol), kv_cache_gb=2))
    assert (backend.manifest.device, backend.manifest.runner) == ("cuda", "batched")
    question = {"role": "user", "content": "What is the capital of France?"}
    assert "Paris" in (await collect(backend.generate(Request(Chat([question]), max_tokens=20)))).text
