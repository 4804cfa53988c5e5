"""The program that `convert` runs: transformers reads a checkpoint, and then the builder exports it.

The builder reads the configuration by rules of its own, and skips what it does not know. So it is handed one
that transformers has spelt out, and what transformers computes is kept for `reference` to check it against.
"""

import copy
import gc
import json
import runpy
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils import parametrize

from genai_serving.core.checkpoint import GENERATION_CONFIG, weights_variant

_BUILDER = "onnxruntime_genai.models.builder"
_OPTIONS = ["--extra_options", "hf_token=false", "hf_remote=false", "windowed_kv_cache=false"]

_SAMPLE_TOKENS = 1024
# A second sample runs this far past a sliding window or a change of rotary factors, if one lies within reach.
_PAST_THRESHOLD, _FURTHEST_THRESHOLD = 128, 4096
_COMPARED_POSITIONS = 32


def main(source: str, tokenizer_source: str, exports: list[tuple[str, str, str]]) -> None:
    """Each export is a folder, a precision and a device.

    The working folder gets `reference.npz`, and `staged`: the checkpoint as the builder saw it.
    """
    staged = Path("staged")
    _study(Path(source), tokenizer_source, staged)
    gc.collect()  # the builder loads the weights again
    for out, precision, device in exports:
        sys.argv[1:] = ["-i", str(staged), "-o", out, "-c", "cache", "-p", precision, "-e", device, *_OPTIONS]
        runpy.run_module(_BUILDER, run_name="__main__")


def _study(source: Path, tokenizer_source: str, staged: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_source, trust_remote_code=False)
    model: Any
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source,
        variant=weights_variant(source),
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if report["missing_keys"]:  # they would be filled at random
        strays = (
            f", and has others, such as {min(report['unexpected_keys'])}" if report["unexpected_keys"] else ""
        )
        raise OSError(f"it lacks the weight {min(report['missing_keys'])}{strays}")

    config = _spelt_out(model)
    config.save_pretrained(staged)
    tokenizer.save_pretrained(staged)
    _link_weights(source, staged)

    context = config.get_text_config().max_position_embeddings
    arrays: dict[str, Any] = {}
    _compute_in_fp32(model)
    with torch.inference_mode():
        for number, (length, first) in enumerate(_sample_spans(model.config.get_text_config(), context)):
            tokens = _sample(tokenizer, length)
            positions = np.unique(np.linspace(first, length - 1, _COMPARED_POSITIONS, dtype=int))
            logits = model(
                torch.tensor(tokens[None]), logits_to_keep=torch.tensor(positions), use_cache=False
            )
            arrays |= {
                f"tokens.{number}": tokens,
                f"positions.{number}": positions,
                f"logits.{number}": logits.logits[0].numpy(),
            }
        arrays |= {f"table.{name}": table for name, table in _rotary_tables(model, context).items()}
    np.savez("reference.npz", **arrays)


def _spelt_out(model: Any) -> Any:
    """The configuration for the builder. Scaled rotary tables are left to transformers."""
    config = copy.deepcopy(model.config)
    text, rope = config.get_text_config(), _rope(model.config)
    config.architectures = [type(model).__name__]  # FSDP saves the name of its wrapper
    # A merge can leave a head of its own in a model that still says it is tied.
    config.tie_word_embeddings = text.tie_word_embeddings = torch.equal(
        model.get_input_embeddings().weight, model.get_output_embeddings().weight
    )
    if rope["rope_type"] == "yarn" and rope.get("factor"):
        extended = int(rope["factor"] * rope["original_max_position_embeddings"])
        text.max_position_embeddings = max(text.max_position_embeddings, extended)
    if rope["rope_type"] == "longrope":
        text.rope_parameters["type"] = "longrope"
    elif rope["rope_type"] != "default":
        kept = {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
        text.rope_parameters = kept | {"rope_type": "default"}
    return config


def _link_weights(source: Path, staged: Path) -> None:
    variant = weights_variant(source)
    plain_names = {
        f"model.{variant}.safetensors": "model.safetensors",
        f"model.safetensors.index.{variant}.json": "model.safetensors.index.json",
    }
    for file in (*source.glob("*.safetensors*"), *source.glob(GENERATION_CONFIG)):
        (staged / plain_names.get(file.name, file.name)).symlink_to(file)


def _compute_in_fp32(model: Any) -> None:
    """Each weight is widened as it is used, so 16-bit ones take no more memory than their file."""

    class Widened(torch.nn.Module):  # type: ignore[misc]
        def forward(self, weight: Any) -> Any:
            return weight.float()

    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, Widened(), unsafe=True)
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the fused kernel leaves the cap out


def _sample_spans(config: Any, context: int) -> list[tuple[int, int]]:
    """Each sample's length, and the first position at which it is compared."""
    rope = _rope(config)
    switch = rope["original_max_position_embeddings"] if rope["rope_type"] == "longrope" else None
    short = min(_SAMPLE_TOKENS, context - 1, switch or context)
    thresholds = [
        each
        for each in (switch, getattr(config, "sliding_window", None))
        if each and short - _PAST_THRESHOLD < each <= min(_FURTHEST_THRESHOLD, context - 2)
    ]
    longer = [(min(max(thresholds) + _PAST_THRESHOLD, context - 1), max(thresholds))] if thresholds else []
    return [(short, 0), *longer]


def _sample(tokenizer: Any, length: int) -> Any:
    """Prose, and then its phrases shuffled: a plain repeat is so easy to predict that it hides faults."""
    text = (resources.files("genai_serving.prepare") / "samples/quality.txt").read_text(encoding="utf-8")
    prose = np.array(tokenizer.encode(text))
    starts = np.random.default_rng(0).integers(1, len(prose) - 4, length)
    return np.concatenate([prose, prose[starts[:, None] + np.arange(4)].ravel()])[:length]


def _rotary_tables(model: Any, context: int) -> dict[str, Any]:
    """By the builder's names for them. It gets plain ones right."""
    rope = _rope(model.config)
    tables: dict[str, Any] = {}
    lengths = {} if rope["rope_type"] == "default" else {"cache": context}
    if rope["rope_type"] == "longrope":
        lengths = {"cache_small": rope["original_max_position_embeddings"], "cache_large": context}
    for name, length in lengths.items():
        cos, sin = model.get_decoder().rotary_emb(torch.zeros(1), torch.arange(length)[None])
        pairs = cos.shape[-1] // (2 if torch.equal(*sin.chunk(2, dim=-1)) else 1)  # most repeat each angle
        tables |= {f"cos_{name}": cos[0, :, :pairs].numpy(), f"sin_{name}": sin[0, :, :pairs].numpy()}
    return tables


def _rope(config: Any) -> dict[str, Any]:
    return {"rope_type": "default"} | (getattr(config.get_text_config(), "rope_parameters", None) or {})


if __name__ == "__main__":
    main(*json.load(sys.stdin))
