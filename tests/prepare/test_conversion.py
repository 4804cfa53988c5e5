"""Checkpoints as people configure and save them, against transformers."""

import shutil

import pytest
import torch
import transformers

from genai_serving.core.errors import ModelError
from genai_serving.server import Server
from tests.support.logits import assert_close, open_runner, random_tokens, reference_logits, run_rows
from tests.support.tiny import PHI3_TEMPLATE, edit_json, write_tokenizer


def assert_agrees_with_transformers(source, context):
    runner, row = open_runner(source, precision="fp32"), random_tokens(context - 1)
    assert runner.capacity.context == context
    assert_close(run_rows(runner, [row])[0], reference_logits(source, row))


@pytest.mark.parametrize(
    ("family", "context"), [("llama-linear", 256), ("qwen2-yarn", 1024), ("phi4-attention-factor", 256)]
)
def test_rotary_scaling(safetensors, family, context):
    assert_agrees_with_transformers(safetensors(family), context)


def test_a_head_of_its_own_in_a_model_that_says_it_is_tied(safetensors, tmp_path):
    merged = shutil.copytree(safetensors("qwen2"), tmp_path / "merged")
    edit_json(merged / "config.json", tie_word_embeddings=True)
    assert_agrees_with_transformers(merged, 256)


@pytest.mark.parametrize(
    ("family", "precision", "cause"),
    [
        ("olmo-clipped", "auto", "logits differ from transformers'"),
        ("olmo-clipped", "int4", "logits differ from transformers'"),
        ("llama-longrope", "fp32", "(longrope|no place for its rotary scaling)"),
        ("gpt-neox", "auto", "not currently supported"),
    ],
)
def test_what_the_builder_gets_wrong_or_lacks_is_refused_in_one_line(safetensors, family, precision, cause):
    with pytest.raises(ModelError, match=f"^cannot convert .*{cause}.*give its task.*$"):
        open_runner(safetensors(family), precision=precision)


@pytest.fixture(scope="module")
def after_training(safetensors, tmp_path_factory):
    """Everything at once that a trainer and `save_pretrained` can do to a folder."""
    folder = tmp_path_factory.mktemp("checkpoint")
    model = transformers.AutoModelForCausalLM.from_pretrained(safetensors("llama"), dtype=torch.bfloat16)
    model.save_pretrained(folder, variant="bf16", max_shard_size="100KB")
    edit_json(folder / "config.json", architectures=["FSDPLlamaForCausalLM"], use_cache=False)
    write_tokenizer(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = {
        "default": PHI3_TEMPLATE,
        "tool_use": "{{ tools[0].function.name }}" + PHI3_TEMPLATE,
    }
    tokenizer.save_pretrained(folder)
    (folder / "checkpoint-500").mkdir()
    return folder


@pytest.mark.anyio
@pytest.mark.parametrize(
    "settings", [{"precision": "int8"}, {"precision": "fp32"}, {"task": "text-generation"}]
)
async def test_shards_a_variant_a_wrappers_name_and_named_templates(after_training, settings):
    chat, tools = [{"role": "user", "content": "wires"}], [{"function": {"name": "clock"}}]
    with Server(after_training, **settings) as server:
        plain = await server.generate(chat, temperature=0, max_tokens=1)
        with_tools = await server.generate(chat, tools=tools, max_tokens=1)
    assert with_tools.started.prompt == "clock" + plain.started.prompt
    assert plain.choices[0].tokens == [
        reference_logits(after_training, plain.started.tokens, variant="bf16")[-1].argmax()
    ]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "settings", [{"precision": "int8"}, {"precision": "fp32"}, {"task": "text-generation"}]
)
async def test_a_checkpoint_with_no_tokenizer_is_given_one(safetensors, tmp_path, settings):
    base = safetensors("llama")
    bare = shutil.copytree(base, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(ModelError, match=r"has no tokenizer.*the setting tokenizer"):
        Server(bare, **settings)
    with Server(bare, tokenizer=str(base), **settings) as server:
        done = await server.generate([{"role": "user", "content": "wires"}], temperature=0, max_tokens=1)
    assert done.choices[0].tokens == [reference_logits(base, done.started.tokens)[-1].argmax()]
