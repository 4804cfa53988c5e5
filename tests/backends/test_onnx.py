import asyncio

import pytest
import torch
import transformers

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.requests import Chat, Pattern, Request
from genai_serving.core.sampling import Sampling
from genai_serving.core.settings import ModelSettings
from genai_serving.events import collect
from tests.support.tiny import END_TOKENS

pytestmark = pytest.mark.anyio


def asking(text, **options):
    return Request(Chat([{"role": "user", "content": text}]), **options)


async def test_fp32_greedy_output_equals_that_of_transformers(smol):
    backend = OnnxBackend(ModelSettings(model=str(smol), precision="fp32", device="cpu"))
    questions = ["What is 1+1?", "Write a haiku about rain.", "Repeat after me: " + "red green blue, " * 8]
    requests = [asking(question, max_tokens=40) for question in questions]
    completions = await asyncio.gather(*(collect(backend.generate(request)) for request in requests))

    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    model = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    for request, completion in zip(requests, completions, strict=True):
        inputs = tokenizer.apply_chat_template(
            request.prompt.messages, add_generation_prompt=True, return_tensors="pt"
        )
        expected = model.generate(**inputs, max_new_tokens=40, do_sample=False)[
            0, inputs.input_ids.shape[1] :
        ]
        assert completion.text == tokenizer.decode(expected, skip_special_tokens=True)
        assert completion.usage.completion_tokens == len(expected)


@pytest.mark.parametrize("end_token", END_TOKENS)
async def test_each_of_phi3s_end_tokens_stops_and_stays_out_of_the_text(published, monkeypatch, end_token):
    backend = OnnxBackend(ModelSettings(model=str(published("phi3-4k", "int4")), device="cpu"))
    script = iter([3 + ord("x"), end_token])  # random weights would not say these
    monkeypatch.setattr("genai_serving.engine.sampling.Sampler.choose", lambda *_: next(script))
    completion = await collect(backend.generate(asking("Hi")))
    assert (completion.text, completion.choices[0].finish_reason) == ("x", "stop")


@pytest.mark.parametrize(
    ("context", "options", "total"),
    [(None, {}, None), (100, {}, 100), (100, {"max_tokens": 500}, 100), (None, {"max_length": 2500}, 2500)],
)
async def test_where_an_endless_answer_stops(published, context, options, total):
    backend = OnnxBackend(
        ModelSettings(model=str(published("phi3-4k", "int4")), device="cpu", max_context=context)
    )
    request = asking("Hi", sampling=Sampling(temperature=1, seed=0), ignore_eos=True, **options)
    done = await collect(backend.generate(request))
    assert done.choices[0].finish_reason == "length"
    assert done.usage.completion_tokens == (total - done.usage.prompt_tokens if total else 2048)


async def test_a_grammar_that_would_hold_or_crash_the_server_is_refused(smol):
    backend = OnnxBackend(ModelSettings(model=str(smol), max_compile_seconds=3))
    schema = Pattern("a?" * 20_000 + "b")
    with pytest.raises(InvalidRequestError, match=r"max_compile_seconds is 3|too large"):
        await collect(backend.generate(asking("Hi", constraint=schema)))
    chain = {f"d{number}": {"$ref": f"#/$defs/d{number + 1}"} for number in range(12_000)} | {"d12000": {}}
    with pytest.raises(InvalidRequestError, match="nested too deeply"):
        await collect(backend.generate(asking("Hi", constraint={"$defs": chain, "$ref": "#/$defs/d0"})))
    large = {
        "properties": {f"field_{number}": {"type": "integer"} for number in range(200)},
        "type": "object",
    }
    assert (await collect(backend.generate(asking("Hi", constraint=large, max_tokens=3)))).text.startswith(
        "{"
    )
