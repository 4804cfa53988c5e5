"""A decoder in NumPy and float32, which leaves the products with its matrices to its caller."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import Floats
from genai_serving.prepare.native.weights import LayerWeights, Linear
from genai_serving.prepare.parallel import parallel_map
from genai_serving.runners.native.decoder import DOWN, GATE_UP, HEAD, OUT, QKV, Decoder, Layer, capped

# Takes a matrix's name, the matrix, and each sequence's rows. What it returns gives a sequence's product.
Multiplier = Callable[[str, Linear, list[Floats]], Callable[[int], Floats]]


class FloatPass:
    """Some sequences go through the layers together, so that each layer is read once."""

    def __init__(
        self, decoder: Decoder, embedding: NDArray[Any], sequences: list[list[int]], multiply: Multiplier
    ) -> None:
        self._decoder, self._multiply = decoder, multiply
        self._residuals = [embedding[each].astype(np.float32) * decoder.embedding_scale for each in sequences]

    def run_layer(self, index: int, weights: LayerWeights) -> None:
        def project(name: str, rows: list[Floats], then: Callable[[Floats], Floats]) -> list[Floats]:
            product = self._product(f"{index}.{name}", weights.matrices[name], rows)
            return parallel_map(lambda sequence: then(product(sequence)), range(len(rows)))

        attend = partial(self._attend, self._decoder.layers[index], weights.head_norms)
        for before, between, after in ((QKV, attend, OUT), (GATE_UP, self._gated, DOWN)):
            branches = project(after, project(before, self._residuals, between), np.asarray)
            for residual, branch in zip(self._residuals, branches, strict=True):
                residual += branch

    def logits(self, head: Linear) -> Floats:
        """Those of the last sequence."""
        product = self._product(HEAD, head, self._residuals)
        return capped(product(len(self._residuals) - 1), self._decoder.logit_cap)

    def _product(self, name: str, linear: Linear, rows: list[Floats]) -> Callable[[int], Floats]:
        product = self._multiply(name, linear, parallel_map(partial(self._normed, gains=linear.norm), rows))
        return lambda sequence: self._normed(product(sequence), linear.norm_after)

    def _normed(self, rows: Floats, gains: Floats | None) -> Floats:
        if gains is None:
            return rows
        return np.asarray(
            rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + self._decoder.epsilon) * gains
        )

    def _gated(self, product: Floats) -> Floats:
        """A row at a time, which stays in the CPU's cache."""
        gated, is_silu = np.empty_like(product[:, ::2]), self._decoder.activation == "silu"
        for out, (x, ups) in zip(gated, product.reshape(len(product), 2, -1), strict=True):
            argument = x / 2 if is_silu else x * (0.7978845608 + 0.0356774081 * x * x)
            out[:] = x / 2 * (1 + np.tanh(argument)) * ups
        return gated

    def _attend(self, layer: Layer, norms: Floats | None, qkv: Floats) -> Floats:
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
