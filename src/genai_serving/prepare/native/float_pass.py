"""A decoder in NumPy and float32, which leaves the products with its matrices to its caller."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.native.weights import LayerWeights, Linear
from genai_serving.runners.native.decoder import DOWN, GATE_UP, HEAD, OUT, QKV, Decoder, Layer, capped

# From a matrix's name, the matrix, and the rows that meet it, to their product with its bias.
Multiplier = Callable[[str, Linear, Floats], Floats]


class FloatPass:
    """Some sequences go through the layers together, so that each layer is read once."""

    def __init__(
        self, decoder: Decoder, embedding: NDArray[Any], sequences: list[list[int]], multiply: Multiplier
    ) -> None:
        self._decoder, self._multiply = decoder, multiply
        ends = itertools.accumulate(map(len, sequences), initial=0)
        self._sequences = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self._residual = embedding[np.concatenate(sequences)].astype(np.float32) * decoder.embedding_scale

    def run_layer(self, index: int, weights: LayerWeights) -> None:
        def project(name: str, rows: Floats) -> Floats:
            return self._project(f"{index}.{name}", weights.matrices[name], rows)

        qkv, layer = project(QKV, self._residual), self._decoder.layers[index]
        attended = [self._attend(layer, qkv[rows], weights.head_norms) for rows in self._sequences]
        self._residual += project(OUT, np.concatenate(attended))
        inner = np.array(list(map(self._gated, project(GATE_UP, self._residual))))
        self._residual += project(DOWN, inner)

    def logits(self, head: Linear) -> Floats:
        return capped(self._project(HEAD, head, self._residual), self._decoder.logit_cap)

    def _project(self, name: str, linear: Linear, rows: Floats) -> Floats:
        return self._normed(self._multiply(name, linear, self._normed(rows, linear.norm)), linear.norm_after)

    def _normed(self, rows: Floats, gains: Floats | None) -> Floats:
        if gains is None:
            return rows
        return np.asarray(
            rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + self._decoder.epsilon) * gains
        )

    def _gated(self, row: Floats) -> Floats:
        x, ups = row.reshape(2, -1)
        argument = x / 2 if self._decoder.activation == "silu" else x * (0.7978845608 + 0.0356774081 * x * x)
        return np.asarray(x / 2 * (1 + np.tanh(argument)) * ups)

    def _attend(self, layer: Layer, qkv: Floats, norms: Floats | None) -> Floats:
        decoder, length = self._decoder, len(qkv)
        heads = qkv.reshape(length, -1, decoder.head_size).transpose(1, 0, 2)
        queries, keys, values = np.split(heads, [decoder.heads, decoder.heads + decoder.kv_heads])
        if norms is not None:
            queries, keys = self._normed(queries, norms[0]), self._normed(keys, norms[1])
        queries, keys = self._turned(layer, queries) * decoder.attention_scale, self._turned(layer, keys)

        distance = np.subtract.outer(range(length), range(length))
        mask = np.where((distance >= 0) & (distance < (layer.window or length)), 0, -np.inf).astype(
            np.float32
        )
        attended, group = [], decoder.heads // decoder.kv_heads
        for head, query in enumerate(queries):
            scores = capped(query @ keys[head // group].T, decoder.attention_cap) + mask
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            attended.append(weights @ values[head // group] / weights.sum(axis=1, keepdims=True))
        return np.hstack(attended)

    def _turned(self, layer: Layer, heads: Floats) -> Floats:
        if layer.rotary is None:
            return heads
        rotary, length = self._decoder.rotaries[layer.rotary], heads.shape[1]
        is_long = length > (self._decoder.rotary_switch or length)
        cos, sin = (
            (rotary.long if rotary.long and is_long else rotary.short).angles(range(length)).swapaxes(0, 1)
        )
        x, y, rest = np.split(heads, [cos.shape[1], 2 * cos.shape[1]], axis=2)
        return np.concatenate([x * cos - y * sin, y * cos + x * sin, rest], axis=2)
