"""What a reader gives: a decoder's description, and its weights a layer at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import PANEL, Floats, Indexes, round_up
from genai_serving.prepare.parallel import Result, parallel_map
from genai_serving.runners.native.decoder import Decoder

_BLOCK_WEIGHTS = 2**22


class NotNativeError(Exception):
    """Why the native runner cannot take a model."""


@dataclass(frozen=True)
class Linear:
    # `[outputs, inputs]`, in the precision that they were stored in.
    weights: NDArray[Any]
    bias: Floats | None = None
    # The gains of an RMS norm before it, and of one after it.
    norm: Floats | None = None
    norm_after: Floats | None = None

    def map_blocks(self, work: Callable[[Floats], Result], order: Indexes | None = None) -> list[Result]:
        """Gives `work` some outputs at a time, in float32. All at once, they could fill the memory."""
        outputs, count = len(self.weights), -(-self.weights.size // _BLOCK_WEIGHTS)
        height = round_up(-(-outputs // count), PANEL)

        def on_block(start: int) -> Result:
            rows = slice(start, start + height)
            return work(self.weights[rows if order is None else order[rows]].astype(np.float32, copy=False))

        return parallel_map(on_block, range(0, outputs, height))

    def times(self, rows: Floats) -> Floats:
        def multiply(block: Floats) -> Floats:
            with np.errstate(all="ignore"):  # the caller says what is not finite
                return rows @ block.T

        product = np.hstack(self.map_blocks(multiply))
        return product if self.bias is None else product + self.bias


@dataclass(frozen=True)
class LayerWeights:
    # By the names in `MATRICES`. Queries come before keys and values, and gates before ups.
    matrices: dict[str, Linear]
    # `[2, head size]`, for queries and for keys.
    head_norms: Floats | None = None


class Reader(Protocol):
    decoder: Decoder
    end_tokens: list[int]

    def embedding(self) -> NDArray[Any]: ...

    def layer(self, index: int) -> LayerWeights: ...

    def head(self) -> Linear: ...
