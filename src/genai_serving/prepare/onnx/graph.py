"""Small verbs for editing ONNX graphs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

MICROSOFT = "com.microsoft"
# Where each kind of RMS norm takes its gains.
NORM_WEIGHT_INPUT = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}


class Editor:
    """Adds nodes and constants in any order; `finish` sorts them and drops what is no longer used."""

    def __init__(self, model: ir.Model, prefix: str) -> None:
        self._model, self.graph = model, model.graph
        self._names = (f"{prefix}.{number}" for number in itertools.count())

    def op(self, op_type: str, *inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
        name = f"{next(self._names)}.{op_type}"
        node = ir.node(
            op_type, inputs, attributes, domain=domain, name=name, outputs=[ir.Value(name=f"{name}.out")]
        )
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, array: NDArray[Any]) -> ir.Value:
        name = next(self._names)
        value = ir.val(name, const_value=ir.tensor(array, name=name))
        self.graph.register_initializer(value)
        return value

    def finish(self) -> None:
        self.graph.sort()
        RemoveUnusedNodesPass()(self._model)


def nodes_of(graph: ir.Graph, *op_types: str) -> list[ir.Node]:
    return [node for node in graph if node.op_type in op_types]


def attention_nodes(graph: ir.Graph) -> list[ir.Node]:
    return nodes_of(graph, "GroupQueryAttention")


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def constant_of(value: ir.Value | None) -> NDArray[Any] | None:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else tensor.numpy()


def downstream(values: Iterable[ir.Value]) -> set[ir.Node]:
    """Every node that depends on one of the values."""
    found: set[ir.Node] = set()
    pending = list(values)
    while pending:
        for node in pending.pop().consumers():
            if node not in found:
                found.add(node)
                pending += node.outputs
    return found


def redirect(uses: Sequence[tuple[ir.Node, int]], value: ir.Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)


def replace_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    """Put `new` wherever `old` is read, and under its name if it is an output of the graph."""
    redirect([use for use in old.uses() if use.node is not new.producer()], new)
    if old.is_graph_output():
        graph.outputs[graph.outputs.index(old)] = new
        new.type, new.shape = new.type or old.type, old.shape
        old.name, new.name = new.name, old.name
