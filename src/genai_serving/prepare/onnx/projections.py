"""The graph's matmuls by constant weights, whatever format the weights are stored in."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.onnx.graph import constant_of, input_at
from genai_serving.prepare.parallel import parallel_map

# The outputs that are decoded together.
_PIECE = 256


@dataclass(frozen=True)
class Projection:
    node: ir.Node
    inputs: int
    outputs: int

    @property
    def bias(self) -> ir.Value | None:
        return input_at(self.node, 5)

    def write_weights(self, target: Floats) -> None:
        """As `[outputs, inputs]`."""
        stored, scales, zeros = (constant_of(input_at(self.node, index)) for index in (1, 2, 3))
        assert stored is not None

        def write(start: int) -> None:
            rows = slice(start, start + _PIECE)
            if scales is None:
                target[rows] = stored.T[rows]
                return
            blocks = _nibbles(stored[rows]).astype(np.float32)
            if zeros is None:
                blocks -= 8
            else:
                blocks -= _nibbles(zeros.reshape(self.outputs, -1)[rows])[:, : blocks.shape[1], None]
            blocks *= scales.reshape(self.outputs, -1, 1)[rows]
            target[rows] = blocks.reshape(len(blocks), -1)[:, : self.inputs]

        parallel_map(write, range(0, self.outputs, _PIECE))


def stacked_weights(group: list[Projection]) -> Floats:
    """A fresh `[outputs, inputs]` array, with the outputs of each projection in turn."""
    *starts, outputs = itertools.accumulate(projection.outputs for projection in group)
    weights = np.empty((outputs, group[0].inputs), np.float32)
    for projection, part in zip(group, np.split(weights, starts), strict=True):
        projection.write_weights(part)
    return weights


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
