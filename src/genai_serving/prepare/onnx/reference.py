"""What transformers makes of a checkpoint, and holding an export to that."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from genai_serving.prepare.measure import divergence
from genai_serving.runners.base import Chunk, Logits, Runner

# In the file that `converter` writes, sample N is `tokens.N`, `positions.N` and `logits.N`.
_TOKENS, _POSITIONS, _LOGITS, _TABLE = "tokens.", "positions.", "logits.", "table."


class Reference:
    def __init__(self, file: Path) -> None:
        with np.load(file) as stored:
            self._arrays = dict(stored)
        self._samples = [name.removeprefix(_TOKENS) for name in self._arrays if name.startswith(_TOKENS)]
        self.longest = max(len(self._arrays[_TOKENS + sample]) for sample in self._samples)

    def install_rotary_tables(self, graph: ir.Graph) -> bool:
        """Replace the builder's tables with transformers'. False if the graph has no place for one."""
        constants = {node.outputs[0].name: node for node in graph.all_nodes() if node.op_type == "Constant"}
        for key, table in self._arrays.items():
            if (name := key.removeprefix(_TABLE)) == key:
                continue
            value = constants[name].outputs[0] if name in constants else graph.initializers.get(name)
            if value is None or value.dtype is None or value.shape != ir.Shape(table.shape):
                return False
            tensor = ir.tensor(table.astype(value.dtype.numpy()), name=name)
            if name in constants:
                constants[name].attributes["value"] = ir.AttrTensor("value", tensor)
            else:
                value.const_value = tensor
        return True

    def divergence_of(self, runner: Runner) -> float:
        """On the sample where it is largest. NaN if any logit is."""
        arrays, each = self._arrays, []
        for sample in self._samples:
            logits = _logits_at(
                runner, arrays[_TOKENS + sample].tolist(), arrays[_POSITIONS + sample].tolist()
            )
            each.append(divergence(arrays[_LOGITS + sample], logits))
        return float(np.max(each))


def _logits_at(runner: Runner, tokens: list[int], positions: list[int]) -> Logits:
    capacity, read, rows = runner.capacity, 0, []
    for position in positions:
        while read <= position:
            piece = tokens[read : min(position + 1, read + capacity.step_tokens)]
            (logits,) = runner.run([Chunk(0, read, piece, 1, capacity.long_rotary(len(tokens)))])
            read += len(piece)
        rows.append(logits)
    return np.concatenate(rows)
