"""Folders in the layouts that sentence-transformers writes, against the arithmetic that they describe."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch.nn.functional import layer_norm, normalize

from genai_serving.backends.loading import load_backend
from genai_serving.core.errors import InvalidRequestError, ModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.source import find_source
from tests.support.project import copy_project

pytestmark = pytest.mark.anyio

TEXT = "A cat sat on the mat."


@pytest.fixture(scope="module")
def minilm():
    return find_source(ModelSettings(model="sentence-transformers/all-MiniLM-L6-v2"), "cpu")


def write_folder(folder, transformer, modules, *, inner="", own=(), **shared):
    """Each module is its kind, its configuration and its weights."""
    (folder / inner).mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / inner / name).symlink_to(transformer / name)
    (folder / inner / "sentence_bert_config.json").write_text(json.dumps(dict(own)))
    listing = [{"path": inner, "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config, weights) in enumerate(modules, 1):
        (path := folder / f"{number}_{kind}").mkdir()
        (path / "config.json").write_text(json.dumps(config))
        if weights:
            safetensors.torch.save_file(weights, path / "model.safetensors")
        listing.append({"path": path.name, "type": f"sentence_transformers.models.{kind}"})
    (folder / "modules.json").write_text(json.dumps(listing))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(shared))
    return folder


def states_of(folder, text):
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)(**tokens)[0][0]


async def assert_embeds_as(folder, expected):
    backend = load_backend(ModelSettings(model=str(folder)))
    vectors = (await backend.embed([TEXT, TEXT + " And more."], None)).vectors
    np.testing.assert_allclose(vectors[0], expected, rtol=1e-3, atol=1e-4)
    return backend


async def test_layers_run_in_their_order_after_a_transformer_in_a_folder_of_its_own(minilm, tmp_path):
    torch.manual_seed(0)
    linear, residual, gain = torch.randn(16, 768), torch.randn(16, 768), torch.randn(16)
    dense = {"in_features": 768, "out_features": 16, "bias": False, "use_residual": True}
    modules = [
        ("Pooling", {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, None),
        ("Normalize", {}, None),
        (
            "Dense",
            dense | {"activation_function": "torch.nn.Tanh"},
            {"linear.weight": linear, "residual.weight": residual},
        ),
        ("Dropout", {"dropout": 0.5}, None),
        ("LayerNorm", {"dimension": 16}, {"norm.weight": gain, "norm.bias": torch.zeros(16)}),
    ]
    states = states_of(minilm, TEXT)
    pooled = normalize(torch.cat([states[0], states.amax(0)]), dim=0)
    expected = layer_norm((linear @ pooled).tanh() + residual @ pooled, [16], gain)[:8]
    await assert_embeds_as(
        write_folder(tmp_path, minilm, modules, inner="0_Transformer", truncate_dim=8), expected
    )


async def test_a_prompt_that_is_read_but_not_pooled(minilm, tmp_path):
    pooling = [("Pooling", {"pooling_mode": "mean", "include_prompt": False}, None)]
    folder = write_folder(tmp_path, minilm, pooling, prompts={"q": "query: "}, default_prompt_name="q")
    await assert_embeds_as(folder, states_of(minilm, f"query: {TEXT}")[3:].mean(0))


async def test_a_decoder_that_reads_its_text_as_a_message(smol, tmp_path):
    pooling = [("Pooling", {"pooling_mode": "lasttoken"}, None)]
    folder = write_folder(tmp_path, smol, pooling, own={"modality_config": {"text": {}, "message": {}}})
    chat = [{"role": "user", "content": TEXT}]
    prompt = transformers.AutoTokenizer.from_pretrained(smol).apply_chat_template(chat, tokenize=False)
    await assert_embeds_as(folder, states_of(smol, prompt)[-1])


async def test_a_model_with_no_framing_tokens_still_knows_its_own_ids(smol, tmp_path):
    folder = write_folder(tmp_path, smol, [("Pooling", {"pooling_mode": "mean"}, None)])
    backend = await assert_embeds_as(folder, states_of(smol, TEXT).mean(0))
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    assert (await backend.embed([tokenizer.encode(TEXT)], None)).tokens == 7
    with pytest.raises(InvalidRequestError, match="not from this model's tokenizer"):
        await backend.embed([tokenizer.convert_tokens_to_ids(list("cat"))], None)


@pytest.mark.parametrize(
    ("modules", "options", "cause"),
    [
        ([("LSTM", {}, None)], {}, "module LSTM is not supported"),
        ([("LayerNorm", {"dimension": 4}, None)], {}, "safe_serialization=True"),
        ([], {"model_type": "CrossEncoder"}, "the task text-classification"),
        ([], {"own": {"transformer_task": "fill-mask"}}, "transformer_task 'fill-mask' is not supported"),
    ],
)
def test_what_would_give_other_vectors_is_refused(minilm, tmp_path, modules, options, cause):
    with pytest.raises(ModelError, match=cause):
        load_backend(ModelSettings(model=str(write_folder(tmp_path, minilm, modules, **options))))


@pytest.mark.mlrun
def test_an_artifact_keeps_its_sub_folders(minilm, tmp_path, monkeypatch):
    import mlrun

    from genai_serving.mlrun import remember_artifacts

    monkeypatch.chdir(copy_project(tmp_path))
    remember_artifacts()
    project = mlrun.new_project("embeddings", context="src", save=False)
    files = [str(file.relative_to(minilm)) for file in minilm.rglob("*") if file.is_file()]
    model = project.log_model(
        "minilm",
        model_dir=str(minilm),
        model_file="tokenizer.json",
        extra_data={name: name for name in files},
        artifact_path=str(tmp_path / "artifacts"),
    )
    fn = project.set_function("hf_serving.py", name="embed", kind="serving")
    fn.add_model("m", class_name="HuggingFaceModelServer", model_path=model.uri, task="embedding")
    (vector,) = fn.to_mock_server().test("/v2/models/m/infer", {"inputs": [TEXT]})["outputs"]
    np.testing.assert_allclose(vector, normalize(states_of(minilm, TEXT).mean(0), dim=0), atol=1e-5)
