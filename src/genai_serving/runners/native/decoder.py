"""What a decoder computes, whichever family it is of and wherever its weights came from."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from genai_serving.kernels.layout import Floats
from genai_serving.runners.architecture import PAGED, CacheShape

# A layer's matrices, in the order in which it uses them.
QKV, OUT, GATE_UP, DOWN = MATRICES = "qkv", "out", "gate_up", "down"
HEAD = "head"


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Frequencies(_Description):
    """Channel `i` of a head turns with channel `i + len(radians)`, by `radians[i]` for each position."""

    radians: tuple[float, ...]
    magnitude: float = 1.0

    def angles(self, positions: ArrayLike) -> Floats:
        """`[positions, 2, pairs]`: cosines and sines."""
        turned = np.multiply.outer(positions, self.radians)
        return np.asarray(np.stack([np.cos(turned), np.sin(turned)], axis=1) * self.magnitude, np.float32)


class Rotary(_Description):
    short: Frequencies
    # For a sequence that is longer than the decoder's `rotary_switch`.
    long: Frequencies | None = None


class Layer(_Description):
    # How many tokens each one sees, with itself; None for all.
    window: PositiveInt | None
    # An index into `rotaries`; None for a layer without positions.
    rotary: int | None


class Decoder(_Description):
    """RMS norms before grouped-query attention and before a gated feed-forward network."""

    vocab_size: PositiveInt
    context: PositiveInt
    hidden: PositiveInt
    inner: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_size: PositiveInt
    layers: tuple[Layer, ...]
    rotaries: tuple[Rotary, ...]
    rotary_switch: PositiveInt | None = None
    epsilon: PositiveFloat
    # GELU is in its tanh form.
    activation: Literal["silu", "gelu"] = "silu"
    attention_scale: PositiveFloat
    embedding_scale: float = 1.0
    # Each bends its values with tanh, so that none exceeds it.
    attention_cap: PositiveFloat | None = None
    logit_cap: PositiveFloat | None = None
    # Whether each head's queries and keys have an RMS norm.
    normed_heads: bool = False
    # Whether attention and the feed-forward network have one after them too.
    normed_branches: bool = False

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(
            context=self.context,
            layers=len(self.layers),
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            dtype=PAGED,
            rotary_switch=self.rotary_switch,
        )


def capped(values: Floats, cap: float | None) -> Floats:
    return np.tanh(values / np.float32(cap)) * np.float32(cap) if cap else values
