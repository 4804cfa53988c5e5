"""Our engine's runners for a transformers causal language model."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from genai_serving.core.errors import last_line
from genai_serving.core.settings import Resources
from genai_serving.runners.architecture import CacheShape
from genai_serving.runners.base import Capacity, Chunk, Logits, Runner
from genai_serving.runners.budget import context_and_budget
from genai_serving.runners.slots import SlotRunner
from genai_serving.system import transformers_compat

log = logging.getLogger(__name__)

_PACKED = "genai_serving_packed"
_STEP_TOKENS = 256
# A slot's KV tensors grow by this many tokens at a time.
_GROWTH = 128


def runner_for(model: Any, resources: Resources) -> Runner:
    """The packed runner if its logits agree with the model's own, and otherwise the plain one."""
    shape = _cache_shape(model)
    context, budget = context_and_budget(model, shape, model.device.type, resources)
    plain = PlainRunner(model, Capacity(1, context, context, context, shape.rotary_switch, rewinds=False))
    own_attention, probe = transformers_compat.attention_of(model), list(range(5, 17))
    (expected,) = plain.run([Chunk(0, 0, probe, 3)])
    try:
        packed = PackedRunner(model, Capacity(resources.max_batch, context, budget, _STEP_TOKENS))
        packed.run([Chunk(0, 0, probe[:9], 0)])
        _, actual = packed.run([Chunk(-1, 0, probe[::-1], 1), Chunk(0, 9, probe[9:], 3)])
        if abs(actual - expected).max() > 0.02 * abs(expected).max():
            raise ValueError("packed, its logits differ")
    except Exception as error:  # an unfamiliar architecture can fail in any way
        log.info("Requests will run one at a time: %s", last_line(error))
        model.set_attn_implementation(own_attention)
        return plain
    return packed


class PackedRunner(SlotRunner):
    """All chunks go through the model as one row. Only attention takes them apart."""

    def __init__(self, model: Any, capacity: Capacity) -> None:
        config = model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or []) - {"full_attention", "sliding_attention"}
        if (
            kinds
            or not transformers_compat.takes_other_attention(model)
            or _rope(config).get("rope_type") in ("dynamic", "longrope")
        ):
            raise ValueError("its attention or its rotary factors cannot be batched")
        model.set_attn_implementation(_PACKED)
        self._model, self.capacity = model, capacity
        # By slot and then by layer: keys and values, each `[1, heads, room, head size]`.
        self._kv: dict[int, dict[Any, Sequence[Any]]] = {}

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for chunk in chunks:
            tokens += chunk.tokens
            positions += range(chunk.start, chunk.start + len(chunk.tokens))
            wanted += range(len(tokens) - chunk.wanted, len(tokens))
        with torch.inference_mode(), torch.device(self._model.device):
            logits = self._model(
                input_ids=torch.tensor([tokens]),
                position_ids=torch.tensor([positions]),
                logits_to_keep=torch.tensor(wanted, dtype=torch.long),
                use_cache=False,
                packed=[(chunk, self._kv.setdefault(chunk.slot, {})) for chunk in chunks],
            ).logits[0]
        return [rows.numpy() for rows in logits.float().cpu().split([chunk.wanted for chunk in chunks])]

    def copy(self, source: int, target: int, length: int) -> None:
        self._kv[target] = {
            layer: [each[:, :, :length].clone() for each in kv] for layer, kv in self._kv[source].items()
        }

    def trim(self, slot: int, length: int) -> None:
        if length and slot in self._kv:
            self.copy(slot, slot, length)
        else:
            self._kv.pop(slot, None)


class PlainRunner(SlotRunner):
    """One sequence at a time, in the model's own cache."""

    def __init__(self, model: Any, capacity: Capacity) -> None:
        self._model, self.capacity = model, capacity
        self._cache: Any = None

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        (chunk,) = chunks
        tokens = torch.tensor([chunk.tokens], device=self._model.device)
        with torch.inference_mode():
            output = self._model(
                tokens,
                cache=self._cache if chunk.start else None,
                use_cache=True,
                logits_to_keep=chunk.wanted,
            )
        self._cache, logits = output.cache, output.logits[0]
        return [logits[len(logits) - chunk.wanted :].float().cpu().numpy()]

    def copy(self, source: int, target: int, length: int) -> None:
        """The only slot already holds its own tokens."""

    def trim(self, slot: int, length: int) -> None:
        self._cache = None


def _attend(
    layer: Any, query: Any, key: Any, value: Any, mask: None, *, packed: Any, **options: Any
) -> tuple[Any, None]:
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise ValueError("its attention has a soft cap or sinks")
    window, outputs = options.get("sliding_window"), []
    pieces = (each.split([len(chunk.tokens) for chunk, _ in packed], dim=2) for each in (query, key, value))
    for (chunk, kv), queries, *new in zip(packed, *pieces, strict=True):
        end, first = chunk.start + len(chunk.tokens), max(0, chunk.start + 1 - window) if window else 0
        kv[layer] = [
            _written(old, each, chunk.start)
            for old, each in zip(kv.get(layer, (None, None)), new, strict=True)
        ]
        visible = None
        if len(chunk.tokens) > 1:
            distance = torch.arange(chunk.start, end)[:, None] - torch.arange(first, end)
            visible = (distance >= 0) & (distance < (window or end))
        keys, values = (each[:, :, first:end] for each in kv[layer])
        attention = torch.nn.functional.scaled_dot_product_attention
        outputs.append(
            attention(queries, keys, values, visible, scale=options.get("scaling"), enable_gqa=True)
        )
    return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None


AttentionInterface.register(_PACKED, _attend)


def _written(cache: Any, new: Any, start: int) -> Any:
    end = start + new.shape[2]
    if cache is None or cache.shape[2] < end:
        old, cache = cache, new.new_empty((1, new.shape[1], end + _GROWTH, new.shape[3]))
        if start:
            cache[:, :, :start] = old[:, :, :start]
    cache[:, :, start:end] = new
    return cache


def _rope(config: Any) -> dict[str, Any]:
    return getattr(config, "rope_parameters", None) or {}


def _cache_shape(model: Any) -> CacheShape:
    config = model.config.get_text_config()
    heads, rope = getattr(config, "num_attention_heads", 1), _rope(config)
    return CacheShape(
        context=getattr(config, "max_position_embeddings", 2048),
        layers=config.num_hidden_layers,
        kv_heads=getattr(config, "num_key_value_heads", None) or heads,
        head_size=getattr(config, "head_dim", None) or config.hidden_size // heads,
        dtype=str(model.dtype).removeprefix("torch."),
        rotary_switch=rope["original_max_position_embeddings"]
        if rope.get("rope_type") == "longrope"
        else None,
    )
