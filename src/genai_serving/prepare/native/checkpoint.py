"""The reader of safetensors."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from genai_serving.core.checkpoint import copy_generation_config, read_config, token_ids, weight_files
from genai_serving.core.errors import ModelError, last_line
from genai_serving.kernels.layout import Floats
from genai_serving.prepare.native.families import describe, family_of
from genai_serving.prepare.native.weights import LayerWeights, Linear, NotNativeError
from genai_serving.runners.native.decoder import DOWN, GATE_UP, OUT, QKV

_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_EMBEDDING, _HEAD = "embed_tokens.weight", "lm_head.weight"


class CheckpointReader:
    """It also writes the tokenizer and the model's own defaults into `folder`."""

    def __init__(self, source: Path, tokenizer: str | None, folder: Path) -> None:
        self._source, self._family = source, family_of(read_config(source / "config.json"))
        self._config, ends = _spell_out(source, tokenizer, folder)
        self.decoder = describe(self._config)
        self.end_tokens = token_ids(*ends, copy_generation_config(source, folder))
        self._places = _index(source)

    def embedding(self) -> NDArray[Any]:
        return self._tensor(_EMBEDDING, self.decoder.vocab_size, self.decoder.hidden)

    def layer(self, index: int) -> LayerWeights:
        decoder, prefix = self.decoder, f"layers.{index}."
        hidden, inner, size = decoder.hidden, decoder.inner, decoder.head_size
        queries, keys = decoder.heads * size, decoder.kv_heads * size
        attention_bias, mlp_bias = (
            bool(self._config.get("attention_bias")),
            bool(self._config.get("mlp_bias")),
        )

        def norm(name: str | None, width: int = hidden) -> Floats | None:
            return self._gains(prefix + name, width) if name else None

        def linear(
            parts: dict[str, int], inputs: int, biased: bool, before: str | None, after: str | None
        ) -> Linear:
            weights = [
                self._tensor(f"{prefix}{part}.weight", outputs, inputs) for part, outputs in parts.items()
            ]
            biases = [
                self._tensor(f"{prefix}{part}.bias", outputs) for part, outputs in parts.items() if biased
            ]
            bias = np.concatenate(biases).astype(np.float32) if biased else None
            return Linear(np.concatenate(weights), bias, norm(before), norm(after))

        if self._config["model_type"] == "phi3":
            qkv, gate_up = {"self_attn.qkv_proj": queries + 2 * keys}, {"mlp.gate_up_proj": 2 * inner}
        else:
            qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
            gate_up = {"mlp.gate_proj": inner, "mlp.up_proj": inner}
        after_attention, before_mlp, after_mlp = (
            ("post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm")
            if decoder.normed_branches
            else (None, "post_attention_layernorm", None)
        )
        matrices = {
            QKV: linear(qkv, hidden, attention_bias or self._family.qkv_bias, "input_layernorm", None),
            OUT: linear({"self_attn.o_proj": hidden}, queries, attention_bias, None, after_attention),
            GATE_UP: linear(gate_up, hidden, mlp_bias, before_mlp, None),
            DOWN: linear({"mlp.down_proj": hidden}, inner, mlp_bias, None, after_mlp),
        }
        if not decoder.normed_heads:
            return LayerWeights(matrices)
        return LayerWeights(
            matrices, np.stack([self._gains(f"{prefix}self_attn.{x}_norm", size) for x in "qk"])
        )

    def head(self) -> Linear:
        # A merge can leave a head of its own in a model that still says it is tied.
        is_tied = self._config["tie_word_embeddings"] and _HEAD not in self._places
        weights = self._tensor(_EMBEDDING if is_tied else _HEAD, self.decoder.vocab_size, self.decoder.hidden)
        return Linear(weights, norm=self._gains("norm", self.decoder.hidden))

    def _gains(self, norm: str, width: int) -> Floats:
        return self._tensor(f"{norm}.weight", width).astype(np.float32) + self._family.is_gemma

    def _tensor(self, name: str, *shape: int) -> NDArray[Any]:
        """The file is opened for each, so that none of it stays mapped."""
        if name not in self._places:
            raise ModelError(f"{self._source} lacks the weight {name}")
        file, stored_name = self._places[name]
        with safe_open(file, "numpy") as tensors:
            if (dtype := tensors.get_slice(stored_name).get_dtype()) not in _FLOATS:
                raise NotNativeError(f"its weight {name} is of the type {dtype}")
            tensor: NDArray[Any] = tensors.get_tensor(stored_name)
        if tensor.shape != shape:
            raise ModelError(f"{self._source}: the weight {name} has the shape {tensor.shape}, not {shape}")
        return tensor


def _spell_out(source: Path, tokenizer: str | None, folder: Path) -> Any:
    arguments = [str(source.absolute()), tokenizer or str(source.absolute()), str(folder)]
    command = [sys.executable, "-P", "-m", f"{__package__}.speller", *arguments]
    speller = subprocess.run(command, capture_output=True, text=True, check=False)
    if speller.returncode:
        raise ModelError(f"cannot read {source}: {last_line(speller.stderr)}")
    return json.loads(speller.stdout)


def _index(source: Path) -> dict[str, tuple[Path, str]]:
    """Each weight's file and name there, by its name without the classes that it was wrapped in."""
    places: dict[str, tuple[Path, str]] = {}
    for file in weight_files(source):
        try:
            with safe_open(file, "numpy") as tensors:
                names = tensors.keys()
        except (OSError, SafetensorError) as error:
            raise ModelError(f"cannot read {file}: {last_line(error)}") from error
        places |= {re.sub(r"^((language_)?model\.)+", "", name): (file, name) for name in names}
    return places
