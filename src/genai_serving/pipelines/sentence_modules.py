"""The modules that a sentence-transformers folder lists: a transformer, a pooling, and layers after that."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from genai_serving.core.checkpoint import SENTENCE_MODULES, read_config, read_json
from genai_serving.core.errors import ModelError

# From `[texts, tokens, width]` states and a `[texts, tokens, 1]` mask, padded on the right.
_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda states, mask: states[torch.arange(len(states)), mask[..., 0].argmax(1)],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "mean_sqrt_len": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _POOLINGS["mean"](states, mask * torch.ones_like(mask).cumsum(1)),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask[..., 0].cumsum(1).argmax(1)],
}
# Options that would change the vectors, and the values at which they are followed here.
_USUAL_OPTIONS: dict[str, tuple[object, ...]] = {
    "transformer_task": ("feature-extraction",),
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding", "token_embeddings"),
    **dict.fromkeys(("processing_kwargs", "query_expansion"), ({},)),
}


class SentenceModules:
    """Any other encoder's folder amounts to a transformer and the mean of its tokens."""

    def __init__(self, folder: Path) -> None:
        shared = read_config(folder / "config_sentence_transformers.json")
        if (kind := shared.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
            remedy = ": give it the task text-classification" if kind == "CrossEncoder" else ""
            raise ModelError(f"{folder} is a {kind}, which gives no single vector for a text{remedy}")
        self.prompt: str = shared.get("prompts", {}).get(shared.get("default_prompt_name")) or ""
        self.dimensions: int | None = shared.get("truncate_dim")
        self.transformer_folder = folder
        self.transformer_options: dict[str, Any] = {}
        self.pools_prompt = True
        self.layers = torch.nn.Sequential()
        self._poolings = ["mean"]
        for module in read_json(listing) if (listing := folder / SENTENCE_MODULES).exists() else []:
            self._add(module["type"].rpartition(".")[2], folder / module["path"])

    @property
    def normalised(self) -> bool:
        return bool(self.layers) and isinstance(self.layers[-1], _Normalize)

    def vectors(self, states: Any, mask: Any) -> Any:
        pooled = torch.cat([_POOLINGS[name](states, mask[..., None]) for name in self._poolings], 1)
        return self.layers(pooled)[:, : self.dimensions]

    def _add(self, kind: str, folder: Path) -> None:
        if kind == "Transformer":
            self.transformer_folder = folder
            for file in folder.glob("sentence_*_config.json"):  # once named for the architecture
                self.transformer_options = _options(file)
        elif kind == "Pooling":
            config = _options(folder / "config.json")
            self._poolings, self.pools_prompt = _pooling_names(config), config.get("include_prompt", True)
        elif kind == "Dense":
            self.layers.append(_with_weights(_Dense(_options(folder / "config.json")), folder))
        elif kind == "LayerNorm":
            norm = torch.nn.Sequential()
            norm.add_module("norm", torch.nn.LayerNorm(_options(folder / "config.json")["dimension"]))
            self.layers.append(_with_weights(norm, folder))
        elif kind == "Normalize":
            self.layers.append(_Normalize())
        elif kind != "Dropout":
            raise ModelError(f"the sentence-transformers module {kind} is not supported")


class _Dense(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        inputs, outputs = config["in_features"], config["out_features"]
        self.linear = torch.nn.Linear(inputs, outputs, config["bias"])
        self.activation_function = getattr(torch.nn, config["activation_function"].rpartition(".")[2])()
        self.residual = None
        if config.get("use_residual"):
            self.residual = (
                torch.nn.Identity() if inputs == outputs else torch.nn.Linear(inputs, outputs, False)
            )

    def forward(self, vectors: Any) -> Any:
        return self.activation_function(self.linear(vectors)) + (
            self.residual(vectors) if self.residual else 0
        )


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors)


def _options(file: Path) -> dict[str, Any]:
    options = dict(read_json(file))
    for name, usual in _USUAL_OPTIONS.items():
        if options.get(name) not in (None, *usual):
            raise ModelError(f"{file}: {name} {options[name]!r} is not supported")
    return options


def _with_weights(layer: Any, folder: Path) -> Any:
    if not (file := folder / "model.safetensors").exists():
        raise ModelError(f"{file} is missing. Pickles are not read: save with safe_serialization=True")
    layer.load_state_dict(safetensors.torch.load_file(file))
    return layer


def _pooling_names(config: dict[str, Any]) -> list[str]:
    """Newer folders name their modes, and older ones have a flag for each."""
    named = config.get("pooling_mode") or [
        name
        for name in _POOLINGS
        if any(config.get(f"pooling_mode_{name}{end}") for end in ("", "_token", "_tokens"))
    ]
    return [name.removesuffix("_tokens") for name in ([named] if isinstance(named, str) else named)]
