"""The reader of GenAI exports. It goes by a graph's structure, since builders have changed their names.

It cannot notice all that a graph might do, so what it reads is held to onnxruntime-genai's logits.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.native.weights import LayerWeights, Linear, NotNativeError
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.onnx.graph import (
    NORM_WEIGHT_INPUT,
    attention_nodes,
    constant_of,
    input_at,
    nodes_of,
)
from genai_serving.prepare.onnx.projections import Projection, projections_by_input, stacked_weights
from genai_serving.runners.native.decoder import MATRICES, Decoder, Frequencies, Layer, Rotary

_TYPES = ("phi3", "llama", "mistral", "qwen2")
_ATTENTION_ATTRIBUTES = {"num_heads", "kv_num_heads", "scale", "local_window_size", "do_rotary"}
# Where an operator takes its cosines. The sines follow.
_COSINES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}
# A table's own float32 angles are a hundredth off at the end of a long context.
_TABLE_TOLERANCE = 0.05


class ExportReader:
    def __init__(self, export: Export) -> None:
        if (kind := export.config["model"]["type"]) not in _TYPES:
            raise NotNativeError(f"it is an export of the type {kind!r}")
        graph, model = export.model.graph, export.architecture
        self._graph, self._groups = graph, list(projections_by_input(graph).values())
        attentions, norms = attention_nodes(graph), nodes_of(graph, *NORM_WEIGHT_INPUT)
        if (len(attentions), len(norms), len(self._groups)) != (
            model.layers,
            2 * model.layers + 1,
            4 * model.layers + 1,
        ):
            raise NotNativeError("its graph is not of a known shape")
        layers = [(_window(attention), _tables(attention)) for attention in attentions]
        tables = list(dict.fromkeys(pair for _, pair in layers))
        self.end_tokens = model.end_tokens
        self.decoder = Decoder(
            vocab_size=model.vocab_size,
            context=model.context,
            hidden=self._groups[0][0].inputs,
            inner=self._groups[3][0].inputs,
            heads=attentions[0].attributes["num_heads"].as_int(),
            kv_heads=model.kv_heads,
            head_size=model.head_size,
            layers=tuple(Layer(window=window, rotary=tables.index(pair)) for window, pair in layers),
            rotaries=tuple(_rotary(*pair) for pair in tables),
            rotary_switch=model.rotary_switch,
            epsilon=norms[0].attributes["epsilon"].as_float(),
            attention_scale=attentions[0].attributes.get_float("scale") or model.head_size**-0.5,
        )

    def embedding(self) -> NDArray[Any]:
        for node in nodes_of(self._graph, "Gather"):
            if (table := node.inputs[0]) and (tokens := node.inputs[1]) and tokens.is_graph_input():
                if (turned := table.producer()) and turned.op_type == "Transpose":  # it is the head's
                    return _constant(turned.inputs[0]).T
                return _constant(table)
        raise NotNativeError("its embedding is not a plain table")

    def layer(self, index: int) -> LayerWeights:
        return LayerWeights(dict(zip(MATRICES, map(_linear, self._groups[4 * index :]), strict=False)))

    def head(self) -> Linear:
        return _linear(self._groups[-1])


def _linear(group: list[Projection]) -> Linear:
    """Builders write a group's projections in the order that `LayerWeights` wants."""
    source = group[0].node.inputs[0]
    norm = source.producer() if source else None
    is_normed = norm and norm.op_type in NORM_WEIGHT_INPUT
    return Linear(
        stacked_weights(group),
        np.concatenate(list(map(_bias, group))),
        _constant(norm.inputs[NORM_WEIGHT_INPUT[norm.op_type]]) if norm and is_normed else None,
    )


def _bias(projection: Projection) -> Floats:
    additions = (node for node in projection.node.outputs[0].consumers() if node.op_type == "Add")
    terms = map(constant_of, (projection.bias, *(term for node in additions for term in node.inputs)))
    return sum((term for term in terms if term is not None), np.zeros(projection.outputs, np.float32))


def _window(attention: ir.Node) -> int | None:
    _refuse_others(attention, _ATTENTION_ATTRIBUTES)
    window = attention.attributes.get_int("local_window_size", -1)
    return window if window > 0 else None


def _refuse_others(node: ir.Node, known: set[str]) -> None:
    for name, attribute in node.attributes.items():
        if name not in known and attribute.value:
            raise NotNativeError(f"its {node.op_type} has the attribute {name}")


def _tables(attention: ir.Node) -> tuple[ir.Value | None, ir.Value | None]:
    """The cosines and sines, which attention takes itself or has applied before it."""
    node = attention
    if not attention.attributes.get_int("do_rotary", 0):
        before = attention.inputs[0].producer() if attention.inputs[0] else None
        if not before or before.op_type != "RotaryEmbedding":
            raise NotNativeError("its attention has no rotary positions")
        _refuse_others(node := before, {"num_heads", "rotary_embedding_dim"})
    return input_at(node, _COSINES[node.op_type]), input_at(node, _COSINES[node.op_type] + 1)


def _rotary(cosines: ir.Value | None, sines: ir.Value | None) -> Rotary:
    choice = cosines.producer() if cosines else None
    if not choice or choice.op_type != "If":
        return Rotary(short=_frequencies(cosines, sines))
    long, short = (
        _frequencies(
            *(
                choice.attributes[branch].as_graph().outputs[choice.outputs.index(each)]
                for each in (cosines, sines)
            )
        )
        for branch in ("then_branch", "else_branch")
    )
    return Rotary(short=short, long=long)


def _frequencies(cosines: ir.Value | None, sines: ir.Value | None) -> Frequencies:
    """Position 1 of a table shows its frequencies, and the rest must bear them out."""
    cos, sin = _constant(cosines), _constant(sines)
    found = Frequencies(radians=tuple(np.arctan2(sin[1], cos[1], dtype=float)), magnitude=cos[0, 0])
    positions = np.linspace(0, len(cos) - 1, 256, dtype=int)
    if not np.allclose(
        found.angles(positions), np.stack([cos[positions], sin[positions]], 1), atol=_TABLE_TOLERANCE
    ):
        raise NotNativeError("its rotary tables do not turn evenly")
    return found


def _constant(value: ir.Value | None) -> NDArray[Any]:
    if (array := constant_of(value)) is None:
        raise NotNativeError("its graph computes what is a constant in others")
    return array
