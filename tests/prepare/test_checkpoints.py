"""Safetensors as they are read for the native runner, before any rounding."""

import shutil

import pytest
import transformers
from safetensors.numpy import load_file, save_file

from genai_serving.core.errors import ModelError
from genai_serving.prepare.native.checkpoint import CheckpointReader
from genai_serving.prepare.native.families import describe
from genai_serving.prepare.native.float_pass import FloatPass
from genai_serving.prepare.native.weights import NotNativeError
from genai_serving.runners.onnx.batched import BatchedRunner
from tests.support.logits import assert_close, open_runner, random_tokens, reference_logits
from tests.support.tiny import NATIVE_FAMILIES, edit_json, spelt_out


def assert_read_exactly(source, folder):
    reader, row = CheckpointReader(source, None, folder), random_tokens(200)
    floats = FloatPass(
        reader.decoder, reader.embedding(), [row], lambda _, linear, rows: lambda i: linear.times(rows[i])
    )
    for index in range(len(reader.decoder.layers)):
        floats.run_layer(index, reader.layer(index))
    assert_close(floats.logits(reader.head()), reference_logits(source, row))


@pytest.mark.parametrize("family", NATIVE_FAMILIES)
def test_what_is_read_computes_what_transformers_does(safetensors, tmp_path, family):
    assert_read_exactly(safetensors(family), tmp_path)


def test_gemma_3_is_read_from_beside_its_vision_tower(safetensors, tmp_path):
    source = shutil.copytree(safetensors("gemma3"), tmp_path / "source")
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=spelt_out(source), vision_config=vision)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(source)
    assert_read_exactly(source, tmp_path)


def test_a_head_of_its_own_in_a_model_that_says_it_is_tied(safetensors, tmp_path):
    merged = shutil.copytree(safetensors("qwen2"), tmp_path / "merged")
    edit_json(merged / "config.json", tie_word_embeddings=True)
    assert_read_exactly(merged, tmp_path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"residual_multiplier": 0.22}, "unknown value residual_multiplier"),
        ({"sliding_window": 16}, "unknown value sliding_window"),
        ({"quantization_config": {"quant_method": "awq"}}, "unknown value quantization_config"),
        ({"hidden_act": "relu"}, "activation is 'relu'"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "rope_type is 'proportional'"),
        ({"rope_parameters": {"rope_type": "yarn", "mscale": 2}}, "unknown value mscale"),
        ({"model_type": "olmo"}, "model_type is 'olmo'"),
    ],
)
def test_a_value_that_is_not_understood_is_named(safetensors, change, reason):
    with pytest.raises(NotNativeError, match=reason):
        describe(spelt_out(safetensors("llama")) | change)


def test_such_a_model_goes_to_the_builder_unless_native_was_asked_for(safetensors, tmp_path, caplog):
    caplog.set_level("INFO", "genai_serving")
    source = shutil.copytree(safetensors("llama"), tmp_path / "source")
    edit_json(source / "config.json", my_factor=2)
    assert isinstance(open_runner(source), BatchedRunner)
    assert "ONNX Runtime, since its configuration has the unknown value my_factor" in caplog.text
    assert "int8 has KL" in caplog.text
    with pytest.raises(ModelError, match=r"cannot run natively.*my_factor"):
        open_runner(source, precision="int6")


@pytest.mark.parametrize("damage", ["cut", "a weight missing", "another shape", "not finite"])
def test_a_damaged_checkpoint_is_one_line(safetensors, tmp_path, damage):
    source = shutil.copytree(safetensors("llama"), tmp_path / "source")
    weights = load_file(file := source / "model.safetensors")
    up = weights.pop(name := "model.layers.1.mlp.up_proj.weight")
    if damage == "cut":
        file.write_bytes(file.read_bytes()[:-200])
    else:
        save_file(
            weights
            | {"another shape": {name: up[1:]}, "not finite": {name: up * float("inf")}}.get(damage, {}),
            file,
        )
    with pytest.raises(ModelError, match=r"^.*(cannot read|up_proj|1.gate_up.*not finite).*$"):
        open_runner(source)
