"""A sentence-transformers model: its transformer, then the modules that its folder lists."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from genai_serving.errors import ModelError
from genai_serving.pipelines.loading import load_model, load_tokenizer, longest_input
from genai_serving.settings import ModelSettings

# From `[texts, tokens, width]` states and a `[texts, tokens, 1]` mask, padded on the right.
_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "mean_sqrt_len": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _POOLINGS["mean"](states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask.sum((1, 2)) - 1],
}


class Encoder:
    def __init__(self, folder: Path, settings: ModelSettings) -> None:
        self.model, self.tokenizer = (
            load_model(folder, settings, "AutoModel"),
            load_tokenizer(folder, settings),
        )
        own, shared = (
            _read(folder / f"{name}.json")
            for name in ("sentence_bert_config", "config_sentence_transformers")
        )
        self.context = own.get("max_seq_length") or longest_input(self.model, self.tokenizer)
        self._lower_case = own.get("do_lower_case")
        self._prefix = shared.get("prompts", {}).get(shared.get("default_prompt_name"), "")

        self._poolings, self._head = ["mean"], torch.nn.Sequential()
        self.normalised = False
        for module in _read(folder / "modules.json"):
            self._add(module["type"].rpartition(".")[2], folder / module["path"])
        self._head.to(self.model.device)

    def tokens(self, text: str, most: int | None) -> list[int]:
        text = self._prefix + text
        return list(
            self.tokenizer.encode(
                text.lower() if self._lower_case else text, truncation=bool(most), max_length=most
            )
        )

    def encode(self, rows: list[list[int]]) -> NDArray[np.float32]:
        lengths = torch.tensor(list(map(len, rows)))
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long().to(self.model.device)
        padded = [row + [self.tokenizer.pad_token_id or 0] * (mask.shape[1] - len(row)) for row in rows]
        with torch.inference_mode():
            states = self.model(torch.tensor(padded, device=self.model.device), attention_mask=mask)[
                0
            ].float()
            vectors = self._head(
                torch.cat([_POOLINGS[name](states, mask[..., None]) for name in self._poolings], 1)
            )
            return np.asarray(
                (torch.nn.functional.normalize(vectors) if self.normalised else vectors).cpu().numpy()
            )

    def _add(self, kind: str, folder: Path) -> None:
        if kind == "Pooling":
            self._poolings = _pooling_names(config := _read(folder / "config.json"))
            if self._prefix and not config.get("include_prompt", True):
                raise ModelError("pooling that leaves out the model's prompt is not supported")
        elif kind == "Dense":
            config = _read(folder / "config.json")
            dense = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
            weights = safetensors.torch.load_file(folder / "model.safetensors")
            dense.load_state_dict({name.removeprefix("linear."): value for name, value in weights.items()})
            self._head.extend([dense, getattr(torch.nn, config["activation_function"].rpartition(".")[2])()])
        elif kind == "Normalize":
            self.normalised = True
        elif kind != "Transformer":
            raise ModelError(f"the sentence-transformers module {kind} is not supported")


def _pooling_names(config: dict[str, Any]) -> list[str]:
    """Newer folders name their modes, and older ones have a flag for each."""
    named = config.get("pooling_mode") or [
        name
        for name in _POOLINGS
        if any(config.get(f"pooling_mode_{name}{end}") for end in ("", "_token", "_tokens"))
    ]
    return [name.removesuffix("_tokens") for name in ([named] if isinstance(named, str) else named)]


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}
