"""A decoder's forward pass, as a program for the kernels."""

from collections.abc import Iterator

import numpy as np

from genai_serving.kernels import operations as ops
from genai_serving.kernels.bounds import partials_size
from genai_serving.kernels.layout import DEPTH, PANEL, Bytes, Floats, round_up
from genai_serving.kernels.memory import new_buffer, new_rows
from genai_serving.runners.native.decoder import DOWN, GATE_UP, HEAD, OUT, QKV, Decoder
from genai_serving.runners.native.storage import Arrays, matrix_in


class ForwardPass:
    """Before a run, fill `residual`, `angles`, the placement and `wanted`, and give the head its logits."""

    def __init__(self, decoder: Decoder, arrays: Arrays, placement: ops.Placement, pages: Bytes) -> None:
        self._decoder, self._arrays, self._placement, self._pages = decoder, arrays, placement, pages
        self._heads = ops.Heads(decoder.kv_heads, decoder.heads // decoder.kv_heads, decoder.head_size)
        most, attended = placement.rows.most, decoder.heads * decoder.head_size
        self.residual = new_buffer(most, decoder.hidden)
        self.angles = [new_buffer(most, 2, len(rotary.short.radians)) for rotary in decoder.rotaries]
        self.wanted = ops.Keep(new_rows(most), np.zeros(most, np.int64), decoder.hidden, self.residual)

        self._qkv = new_buffer(most, round_up(attended + 2 * decoder.kv_heads * decoder.head_size, PANEL))
        self._queries = ops.Queries(
            new_buffer(most, attended, dtype=np.int16), new_buffer(most, decoder.heads)
        )
        self._attended = new_buffer(most, attended)
        self._partials = new_buffer(partials_size(placement, self._heads))
        self._inner, self._branch = new_buffer(most, decoder.inner), new_buffer(most, decoder.hidden)
        widest = max(decoder.hidden, decoder.inner, attended)
        self._levels, self._scales = (
            new_buffer(most, round_up(widest, DEPTH), dtype=np.uint8),
            new_buffer(most),
        )
        self._head = matrix_in(arrays, HEAD)
        self.logits_width = self._head.outputs

    def body(self) -> Iterator[ops.Operation]:
        """All but the head's product."""
        decoder, rows = self._decoder, self._placement.rows
        gate = ops.SILU if decoder.activation == "silu" else ops.GELU
        for layer in range(len(decoder.layers)):
            yield from self._project(f"{layer}.{QKV}", rows, self.residual, ops.WRITE, self._qkv, normed=True)
            yield from self._attend(layer)
            if layer == len(decoder.layers) - 1:  # rows meet no more, so only the wanted ones go on
                rows = self.wanted.rows
                yield self.wanted
                yield self.wanted._replace(width=self._attended.shape[1], buffer=self._attended)
            yield from self._add(f"{layer}.{OUT}", rows, self._attended)
            yield from self._project(
                f"{layer}.{GATE_UP}", rows, self.residual, gate, self._inner, normed=True
            )
            yield from self._add(f"{layer}.{DOWN}", rows, self._inner)
        yield self._quantise(HEAD, rows, self.residual, normed=True)

    def head(self, logits: Floats) -> ops.Operation:
        """`logits` has a row for each wanted one, and no more, so it is new at every step."""
        rows = ops.Rows(np.array([len(logits)]), len(logits))
        return ops.Multiply(self._rounded(rows), self._head, ops.WRITE, logits)

    def _attend(self, index: int) -> Iterator[ops.Operation]:
        decoder, placement, heads = self._decoder, self._placement, self._heads
        layer, cache = decoder.layers[index], ops.Cache(self._pages, len(decoder.layers), index)
        angles = np.zeros((0, 2, 0), np.float32) if layer.rotary is None else self.angles[layer.rotary]
        yield ops.Remember(
            placement,
            heads,
            source=self._qkv,
            stride=self._qkv.shape[1],
            gains=self._arrays.get(f"{index}.head_norms", np.ones((2, heads.size), np.float32)),
            epsilon=decoder.epsilon if decoder.normed_heads else 0.0,
            angles=angles,
            pairs=angles.shape[2],
            cache=cache,
            queries=self._queries,
        )
        window, cap = layer.window or decoder.context, decoder.attention_cap or 0.0
        yield ops.Attend(
            placement, heads, self._queries, cache, decoder.attention_scale, window, cap, self._partials
        )
        yield ops.Merge(placement, heads, self._partials, self._attended)

    def _add(self, name: str, rows: ops.Rows, source: Floats) -> Iterator[ops.Operation]:
        decoder = self._decoder
        if decoder.normed_branches:
            yield from self._project(name, rows, source, ops.WRITE, self._branch)
            gains = self._arrays[f"{name}.norm"]
            yield ops.AddNormed(rows, self._branch, decoder.hidden, gains, decoder.epsilon, self.residual)
        else:
            yield from self._project(name, rows, source, ops.ADD, self.residual)

    def _project(
        self, name: str, rows: ops.Rows, source: Floats, ending: int, target: Floats, *, normed: bool = False
    ) -> Iterator[ops.Operation]:
        yield self._quantise(name, rows, source, normed=normed)
        yield ops.Multiply(self._rounded(rows), matrix_in(self._arrays, name), ending, target)

    def _quantise(self, name: str, rows: ops.Rows, source: Floats, *, normed: bool) -> ops.Operation:
        gains, epsilon = self._arrays[f"{name}.gains"], self._decoder.epsilon if normed else 0.0
        return ops.Quantise(source, source.shape[1], gains, epsilon, self._rounded(rows))

    def _rounded(self, rows: ops.Rows) -> ops.Rounded:
        return ops.Rounded(rows, self._levels, len(self._levels), self._scales)
