"""`formats/N` was written by the release that introduced format N, from the tiny Llama. Never remake one."""

from pathlib import Path

import pytest

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.core.requests import Chat, Request
from genai_serving.core.settings import ModelSettings
from genai_serving.events import collect
from genai_serving.prepare.manifest import FORMAT


@pytest.mark.anyio
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_folder_of_every_format_still_answers(version):
    backend = OnnxBackend(ModelSettings(model=str(Path(__file__).with_name("formats") / str(version))))
    completion = await collect(
        backend.generate(Request(Chat([{"role": "user", "content": "wires"}]), max_tokens=3))
    )
    assert completion.text == "aSc"  # what transformers says with the fp32 weights
