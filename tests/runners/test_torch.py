import asyncio

import pytest
import torch
import transformers

from genai_serving.core.settings import Resources
from genai_serving.engine.loop import Engine
from genai_serving.engine.sequence import Job
from genai_serving.runners.torch import PackedRunner, PlainRunner, runner_for
from tests.support.logits import random_tokens


def tiny(family, safetensors):
    if family not in ("gpt2", "bloom"):
        return transformers.AutoModelForCausalLM.from_pretrained(safetensors(family))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=640, hidden_size=64, n_layer=2, n_head=4, initializer_range=0.15
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *((family, PackedRunner) for family in ("llama", "mistral", "qwen3", "gpt2")),
        *((family, PlainRunner) for family in ("gemma2", "phi4-mini", "bloom")),
    ],
)
async def test_a_batch_of_unlike_prompts_equals_transformers_on_each_alone(safetensors, family, kind):
    runner, reference = runner_for(tiny(family, safetensors), Resources()), tiny(family, safetensors)
    assert type(runner) is kind
    # Past a sliding window, across the rotary switch, with a shared prefix, and over several steps.
    prompts = [
        random_tokens(3),
        random_tokens(125, 1),
        random_tokens(125, 1)[:90] + [7] * 9,
        random_tokens(200, 2),
    ]
    engine = Engine(runner)

    async def answer(prompt):
        return [
            token async for step in engine.generate(Job(prompt, len(prompt) + 8)) for token in step.tokens
        ]

    for prompt, tokens in zip(prompts, await asyncio.gather(*map(answer, prompts)), strict=True):
        for at, token in enumerate(tokens):
            logits = reference(torch.tensor([prompt + tokens[:at]])).logits[0, -1]
            assert logits[token] > logits.max() - 1e-3
