"""A graph's matmuls in eight bits, on ONNX Runtime's integer kernel. `quantiser` has the arithmetic."""

import numpy as np
import onnx_ir as ir

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.measure import CHUNK_TOKENS, calibration_tokens, resources_for
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.onnx.graph import (
    MICROSOFT,
    NORM_WEIGHT_INPUT,
    Editor,
    constant_of,
    nodes_of,
    replace_output,
)
from genai_serving.prepare.onnx.projections import Projection, projections_by_input, stacked_weights
from genai_serving.prepare.quantiser import (
    TOP_LEVEL,
    channel_energy,
    hadamard,
    rotated,
    round_to_eight,
    smoothing_for,
)
from genai_serving.runners.base import Chunk
from genai_serving.runners.genai import GenaiRunner

# The rotation is a matmul of its own here, so it is narrow.
_BLOCK = 32


def quantised_graph(export: Export) -> ir.Model:
    activation_energy, model = _calibrate(export), export.load_graph()
    quantiser = _Quantiser(model)
    for activations, projections in projections_by_input(model.graph).items():
        if projections[0].inputs % _BLOCK == 0:
            quantiser.replace(projections, activation_energy[str(activations.name)])
    quantiser.finish()
    return model


def _calibrate(export: Export) -> dict[str, Floats]:
    """The `channel_energy` of every projection's input, by name. One sample is enough for smoothing."""
    model = export.load_graph()
    taps = list(projections_by_input(model.graph))
    model.graph.outputs.extend(taps)
    for tap in taps:
        tap.dtype = ir.DataType.FLOAT
    tapped = export.architecture.model_copy(update={"graph": "tapped.onnx"})
    ir.save(model, export.folder / tapped.graph)

    tokens = calibration_tokens(export.folder, tapped)[0]
    runner = GenaiRunner(export.folder, tapped, "cpu", resources_for(len(tokens)))
    (export.folder / tapped.graph).unlink()
    energy: dict[str, Floats] = {}
    for start in range(0, len(tokens), CHUNK_TOKENS):
        piece = tokens[start : start + CHUNK_TOKENS]
        runner.run([Chunk(0, start, piece, 1)])
        for name in (str(tap.name) for tap in taps):
            rows = runner.output(name)
            share = channel_energy(rows.reshape(-1, rows.shape[-1])) * (len(piece) / len(tokens))
            energy[name] = energy.get(name, 0) + share
    return energy


class _Quantiser(Editor):
    def __init__(self, model: ir.Model) -> None:
        super().__init__(model, "int8")
        self._hadamard = self.constant(hadamard(_BLOCK))
        self._step = self.constant(np.array(1 / TOP_LEVEL, np.float32))
        self._zero = self.constant(np.array(128, np.uint8))
        # Constants whose last axis scales the channels of a value.
        self._channel_scales: dict[ir.Value, ir.Value] = {}
        for norm in nodes_of(self.graph, *NORM_WEIGHT_INPUT):
            weight = norm.inputs[NORM_WEIGHT_INPUT[norm.op_type]]
            if weight and weight.is_initializer() and len(weight.uses()) == 1 and norm.inputs[-1] is weight:
                self._channel_scales[norm.outputs[0]] = weight

    def replace(self, projections: list[Projection], activation_energy: Floats) -> None:
        """Projections of one input share its quantised form."""
        source = projections[0].node.inputs[0]
        assert source is not None
        weights = [stacked_weights([projection]) for projection in projections]
        weight_energy = np.mean([channel_energy(matrix) for matrix in weights], axis=0)
        smoothing = smoothing_for(activation_energy, weight_energy)

        activations = self._scaled(source, np.reciprocal(smoothing), readers=len(projections))
        # Attention averages its values, which leaves no outliers to spread.
        rotate = (producer := source.producer()) is None or producer.op_type != "GroupQueryAttention"
        if rotate:
            activations = self._rotated(activations, len(smoothing))
        token_scale = self.op("GlobalMaxPool", self.op("Abs", activations))
        integers = self.op("QuantizeLinear", self.op("Div", activations, token_scale), self._step, self._zero)

        for projection, matrix in zip(projections, weights, strict=True):
            matrix *= smoothing
            if rotate:
                matrix = rotated(matrix, _BLOCK)
            self._multiply(projection, matrix, integers, token_scale)

    def _multiply(
        self, projection: Projection, weights: Floats, integers: ir.Value, token_scale: ir.Value
    ) -> None:
        levels, scales = round_to_eight(weights)
        column_scales = self.constant(scales / TOP_LEVEL)
        operands = (
            integers,
            self.constant(np.ascontiguousarray(levels.T)),
            token_scale,
            column_scales,
            self._zero,
        )
        product = self.op("MatMulIntegerToFloat", *operands, domain=MICROSOFT)
        if projection.bias:
            product = self.op("Add", product, projection.bias)
        else:
            self._channel_scales[product] = column_scales
        replace_output(self.graph, projection.node.outputs[0], product)
        self.graph.remove(projection.node, safe=True)

    def _scaled(self, value: ir.Value, factors: Floats, readers: int) -> ir.Value:
        """`value * factors`, folded into an earlier constant where nothing else would see the change."""
        owners = [value] if len(value.uses()) == readers else []
        if owners and (producer := value.producer()) and producer.op_type == "Mul":
            owners = [operand for operand in producer.inputs if operand and len(operand.uses()) == 1]
        for owner in owners:
            if (scales := self._channel_scales.get(owner)) and scales.const_value is not None:
                scales.const_value = ir.tensor(scales.const_value.numpy() * factors, name=scales.name)
                return value
        return self.op("Mul", value, self.constant(factors))

    def _rotated(self, value: ir.Value, width: int) -> ir.Value:
        blocks = self.op("Reshape", value, self.constant(np.array([0, -1, _BLOCK])))
        return self.op(
            "Reshape", self.op("MatMul", blocks, self._hadamard), self.constant(np.array([0, -1, width]))
        )

    def finish(self) -> None:
        # A tied embedding table would be transposed into memory at every start; from a file it is paged in.
        for node in nodes_of(self.graph, "Transpose"):
            if (table := constant_of(node.inputs[0])) is not None:
                transposed = np.ascontiguousarray(table.transpose(node.attributes.get_ints("perm")))
                replace_output(self.graph, node.outputs[0], self.constant(transposed))
        super().finish()
