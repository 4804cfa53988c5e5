"""Run with `pytest -m gpu`."""

import pytest

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.core.requests import Chat, Request
from genai_serving.core.settings import ModelSettings
from genai_serving.events import collect
from genai_serving.prepare.measure import divergence
from genai_serving.runners.base import Chunk
from genai_serving.runners.onnx.batched import BatchedRunner
from tests.support.logits import open_runner, random_tokens, reference_logits, run_rows
from tests.support.tiny import ROTARY_SWITCH, WINDOW

pytestmark = pytest.mark.gpu

ON_GPU = {"device": "cuda", "kv_cache_gb": 0.5}


@pytest.mark.parametrize(
    ("family", "length"), [("phi3-4k", WINDOW + 150), ("phi3-128k", ROTARY_SWITCH + 150)]
)
@pytest.mark.parametrize("builder", ["today's", "early"])
def test_fp16_agrees_with_transformers(safetensors, published, family, length, builder):
    runner = open_runner(
        safetensors(family) if builder == "today's" else published(family, "fp16", "cuda"), **ON_GPU
    )
    assert isinstance(runner, BatchedRunner)
    rows = [random_tokens(length), random_tokens(9)]
    for row, logits in zip(rows, run_rows(runner, rows), strict=True):
        assert divergence(reference_logits(safetensors(family), row)[-100:], logits[-100:]) < 1e-3


def test_int4_agrees_with_the_genai_runner_after_a_copy(published):
    model, row = published("phi3-4k", "int4", "cuda"), random_tokens(200)
    (expected,) = run_rows(open_runner(model, runner="genai", **ON_GPU), [row])
    runner = open_runner(model, **ON_GPU)
    runner.run([Chunk(0, 0, row[:150], 0)])
    runner.copy(0, 2, 150)
    assert divergence(expected[150:], runner.run([Chunk(2, 150, row[150:], 50)])[0]) < 1e-3


@pytest.mark.anyio
async def test_auto_serves_a_real_model_on_the_gpu(smol):
    backend = OnnxBackend(ModelSettings(model=str(smol), kv_cache_gb=2))
    assert (backend.manifest.device, backend.manifest.runner) == ("cuda", "batched")
    question = {"role": "user", "content": "What is the capital of France?"}
    assert "Paris" in (await collect(backend.generate(Request(Chat([question]), max_tokens=20)))).text
