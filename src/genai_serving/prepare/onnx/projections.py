"""The graph's matmuls by constant weights, whatever format the weights are stored in."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.onnx.graph import constant_of, input_at


@dataclass(frozen=True)
class Projection:
    node: ir.Node
    inputs: int
    outputs: int

    @property
    def bias(self) -> ir.Value | None:
        return input_at(self.node, 5)

    def weights(self) -> Floats:
        """A fresh `[outputs, inputs]` array."""
        stored = constant_of(self.node.inputs[1])
        assert stored is not None
        if self.node.op_type == "MatMul":
            return np.array(stored.T, np.float32, order="C")

        scales, zeros = constant_of(self.node.inputs[2]), constant_of(input_at(self.node, 3))
        assert scales is not None
        blocks = _nibbles(stored).astype(np.float32)
        blocks -= (
            8 if zeros is None else _nibbles(zeros.reshape(self.outputs, -1))[:, : blocks.shape[1], None]
        )
        blocks *= scales.reshape(self.outputs, -1, 1)
        return blocks.reshape(self.outputs, -1)[:, : self.inputs]


def projections_by_input(graph: ir.Graph) -> dict[ir.Value, list[Projection]]:
    """In the graph's order."""
    groups: dict[ir.Value, list[Projection]] = {}
    for projection in _projections(graph):
        if activations := projection.node.inputs[0]:
            groups.setdefault(activations, []).append(projection)
    return groups


def _projections(graph: ir.Graph) -> Iterator[Projection]:
    for node in graph:
        weights = input_at(node, 1)
        if weights is None or weights.const_value is None:
            continue
        if node.op_type == "MatMul" and len(weights.const_value.shape) == 2:
            yield Projection(node, *weights.const_value.shape.numpy())
        elif node.op_type == "MatMulNBits" and _is_plain_int4(node):
            yield Projection(node, node.attributes["K"].as_int(), node.attributes["N"].as_int())


def _is_plain_int4(node: ir.Node) -> bool:
    zeros, groups = input_at(node, 3), input_at(node, 4)
    return (
        node.attributes.get_int("bits", 4) == 4
        and not groups
        and (not zeros or zeros.dtype == ir.DataType.UINT8)
    )


def _nibbles(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    pairs: NDArray[np.uint8] = np.stack([packed & 15, packed >> 4], axis=-1)
    return pairs.reshape(*packed.shape[:-1], -1)
