"""From transformers' configuration to a decoder's description. A value that is not understood is refused."""

import math
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from genai_serving.prepare.native.rotary import extended_context, rotary_of, switch_of
from genai_serving.prepare.native.weights import NotNativeError
from genai_serving.runners.native.decoder import Decoder, Layer


@dataclass(frozen=True)
class Family:
    """How one differs from Llama."""

    # The values of the configuration that it reads beside the common ones.
    keys: tuple[str, ...] = ()
    qkv_bias: bool = False
    normed_heads: bool = False
    normed_branches: bool = False
    # Its embeddings are scaled, and its norms' gains are stored less 1.
    is_gemma: bool = False


_QWEN = ("sliding_window", "layer_types", "use_sliding_window", "max_window_layers")
_GEMMA2 = (
    "attention_bias",
    "sliding_window",
    "layer_types",
    "query_pre_attn_scalar",
    "final_logit_softcapping",
)
_GEMMA3 = Family(_GEMMA2, normed_heads=True, normed_branches=True, is_gemma=True)
FAMILIES = {
    "llama": Family(("attention_bias", "mlp_bias")),
    "mistral": Family(("sliding_window",)),
    "phi3": Family(("sliding_window",)),
    "qwen2": Family(_QWEN, qkv_bias=True),
    "qwen3": Family((*_QWEN, "attention_bias"), normed_heads=True),
    "smollm3": Family((*_QWEN, "attention_bias", "mlp_bias", "no_rope_layers", "no_rope_layer_interval")),
    "gemma": Family(("attention_bias",), is_gemma=True),
    "gemma2": Family((*_GEMMA2, "attn_logit_softcapping"), normed_branches=True, is_gemma=True),
    "gemma3_text": _GEMMA3,
    # With a vision tower, which chat does not use.
    "gemma3": _GEMMA3,
}

_COMMON_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "hidden_act", "hidden_activation", "rms_norm_eps"),
    *("max_position_embeddings", "rope_parameters", "tie_word_embeddings"),
    # transformers has spelt these out in `rope_parameters` and `layer_types`.
    *(
        "original_max_position_embeddings",
        "partial_rotary_factor",
        "rope_local_base_freq",
        "*sliding_window_pattern",
    ),
)
# These tell of training, of tools or of a model's making, and change no logit.
_BOOKKEEPING = (
    *("_*", "*_version", "*_token_id", "*dropout", "*_pdrop", "*dtype", "output_*", "unsloth_*"),
    *("architectures", "model_type", "auto_map", "return_dict", "use_cache", "cache_implementation"),
    *(
        "chunk_size_feed_forward",
        "id2label",
        "label2id",
        "problem_type",
        "initializer_range",
        "pretraining_tp",
    ),
    *("gradient_checkpointing", "is_llama_config", "transformers.js_config", "sliding_window_size"),
)
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
_FULL, _SLIDING = "full_attention", "sliding_attention"


def family_of(config: dict[str, Any]) -> Family:
    if config.get("model_type") not in FAMILIES:
        raise NotNativeError(f"its model_type is {config.get('model_type')!r}")
    return FAMILIES[config["model_type"]]


def describe(config: dict[str, Any]) -> Decoder:
    """`config` is as transformers spells it out, with every default."""
    family = family_of(config)
    _refuse_unknown(config, family)
    activation = config.get("hidden_activation") or config["hidden_act"]
    if activation not in _ACTIVATIONS:
        raise NotNativeError(f"its activation is {activation!r}")
    hidden, heads, context = (
        config["hidden_size"],
        config["num_attention_heads"],
        config["max_position_embeddings"],
    )
    head_size = config.get("head_dim") or hidden // heads

    kinds = _layer_kinds(config)
    is_nested = kinds[0] in config["rope_parameters"]
    ropes = config["rope_parameters"] if is_nested else {_FULL: config["rope_parameters"]}
    if config["model_type"] != "phi3" and any(
        rope.get("partial_rotary_factor", 1) != 1 for rope in ropes.values()
    ):
        raise NotNativeError("it has a partial_rotary_factor, which its family does not read")
    if len(switches := set(map(switch_of, ropes.values()))) > 1:
        raise NotNativeError("its layers change their rotary factors at different lengths")
    has_positions = config.get("no_rope_layers") or [True] * len(kinds)
    return Decoder(
        vocab_size=config["vocab_size"],
        context=max(extended_context(rope, context) for rope in ropes.values()),
        hidden=hidden,
        inner=config["intermediate_size"],
        heads=heads,
        kv_heads=config["num_key_value_heads"],
        head_size=head_size,
        layers=tuple(
            Layer(
                window=config["sliding_window"] if kind == _SLIDING else None,
                rotary=(list(ropes).index(kind) if is_nested else 0) if has_positions[index] else None,
            )
            for index, kind in enumerate(kinds)
        ),
        rotaries=tuple(rotary_of(rope, head_size, context) for rope in ropes.values()),
        rotary_switch=switches.pop(),
        epsilon=config["rms_norm_eps"],
        activation=_ACTIVATIONS[activation],
        attention_scale=(config.get("query_pre_attn_scalar") or head_size) ** -0.5,
        embedding_scale=math.sqrt(hidden) if family.is_gemma else 1,
        attention_cap=config.get("attn_logit_softcapping"),
        logit_cap=config.get("final_logit_softcapping"),
        normed_heads=family.normed_heads,
        normed_branches=family.normed_branches,
    )


def _refuse_unknown(config: dict[str, Any], family: Family) -> None:
    """None and false ask for nothing, whatever their name."""
    known = (*_COMMON_KEYS, *family.keys, *_BOOKKEEPING)
    for name, value in config.items():
        if value is not None and value is not False and not any(fnmatch(name, each) for each in known):
            raise NotNativeError(f"its configuration has the unknown value {name}")


def _layer_kinds(config: dict[str, Any]) -> list[str]:
    everywhere = _SLIDING if config.get("sliding_window") else _FULL
    kinds: list[str] = config.get("layer_types") or [everywhere] * config["num_hidden_layers"]
    if unknown := set(kinds) - {_FULL, _SLIDING}:
        raise NotNativeError(f"it has layers of the type {min(unknown)}")
    return kinds
