"""Run with `pytest -m gpu`. Tiny random models answer on the GPU as they do on the CPU."""

import base64
import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from genai_serving.backends.loading import load_backend
from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines.encoder import Encoder
from genai_serving.pipelines.tasks import TASKS
from genai_serving.protocols.v2.infer import predict
from genai_serving.service.registry import Service

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])]

TEXTS = ["the rain fell", "the rain fell all day on the hill"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *dict.fromkeys(TEXTS[1].split()), *map(str, range(52))]
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}


def picture():
    Image.linear_gradient("L").convert("RGB").save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


INPUTS = {
    "text-classification": TEXTS,
    "token-classification": TEXTS,
    "zero-shot-classification": [{"inputs": text, "candidate_labels": ["rain", "day"]} for text in TEXTS],
    "fill-mask": [f"{text} [MASK]" for text in TEXTS],
    "feature-extraction": TEXTS,
    "question-answering": [{"question": TEXTS[0], "context": TEXTS[1]}],
    "image-classification": [picture()],
}


def write_model(folder, model_class, dtype):
    torch.manual_seed(0)
    if "Image" in model_class:
        config = transformers.ViTConfig(image_size=32, **SIZES)
        transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    else:
        config = transformers.BertConfig(vocab_size=len(WORDS), **SIZES)
        transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    getattr(transformers, model_class).from_config(config, dtype=dtype).save_pretrained(folder)
    return str(folder)


def floats_in(output):
    if isinstance(output, dict | list):
        parts = output.values() if isinstance(output, dict) else output
        return [number for part in parts for number in floats_in(part)]
    return [output] if isinstance(output, float) else []


@pytest.mark.anyio
@pytest.mark.parametrize("task", INPUTS)
async def test_pipeline(tmp_path, task, dtype):
    model, numbers = write_model(tmp_path, TASKS[task].model_class, dtype), {}
    for device in ("cpu", "cuda"):
        backend = load_backend(ModelSettings(model=model, task=task, device=device))
        assert backend.pipe.model.device.type == device
        numbers[device] = floats_in(
            await predict(Service().new_model("m", backend), {"inputs": INPUTS[task]})
        )
    assert numbers["cpu"]
    np.testing.assert_allclose(numbers["cuda"], numbers["cpu"], atol=0.01, rtol=0.05)


def test_embeddings(tmp_path, dtype):
    model = write_model(tmp_path, "AutoModel", dtype)
    on_cpu, on_gpu = (Encoder(tmp_path, ModelSettings(model=model, device=each)) for each in ("cpu", "cuda"))
    rows = [on_cpu.tokens(text, None) for text in TEXTS]
    np.testing.assert_allclose(on_gpu.encode(rows), on_cpu.encode(rows), atol=0.02)
