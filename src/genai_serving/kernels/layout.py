"""How weights, activations and the KV cache lie in memory. It is the same on every CPU."""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

# `element_type` reads these. `NDArray` would give it other arguments from one NumPy to the next.
Floats = np.ndarray[tuple[Any, ...], np.dtype[np.float32]]
Words = np.ndarray[tuple[Any, ...], np.dtype[np.int16]]
SignedBytes = np.ndarray[tuple[Any, ...], np.dtype[np.int8]]
Bytes = np.ndarray[tuple[Any, ...], np.dtype[np.uint8]]
Sums = np.ndarray[tuple[Any, ...], np.dtype[np.int32]]
Indexes = np.ndarray[tuple[Any, ...], np.dtype[np.int64]]

# A vector holds this many floats, or as many groups of four bytes.
LANES = 16
VECTOR_BYTES = 4 * LANES

# Prepared folders depend on these two. A panel is the weights of this many outputs.
PANEL = 4 * LANES
# Activations go through a Hadamard rotation of this width before they are rounded.
ROTATION = 64

# Rounded activations are unsigned bytes, `[inputs / DEPTH, rows, DEPTH]`, in which this stands for 0.
ZERO = 128
DEPTH = 512

# For each KV head, a page has these in turn. A lane holds two neighbours of a sum, hence the pairs.
# - Keys in 16 bits, `[head size / 2, PAGE, 2]`.
# - Values in 8 bits, `[PAGE / 2, head size, 2]`.
# - Floats, `[SCALE_KINDS, PAGE]`: a key's scale, and the base-2 logarithm and the inverse of a value's.
PAGE = 64
KEY_SCALE, LOG_VALUE_SCALE, INVERSE_VALUE_SCALE, SCALE_KINDS = range(4)
# Attention sums a context by segments of this many tokens, so that threads can share one row.
SEGMENT = 8 * PAGE
# A partial result of attention is the weighted sum of values, and then a vector that begins with these.
PEAK, MASS = range(2)

SCRATCH_BYTES = 2**20


def pack(levels: NDArray[np.int8], bits: int) -> Bytes:
    """`[outputs, inputs]` weights as panels. A panel has, for each four inputs, four vectors of weights.

    At six bits they are stored from 0 up, and the fourth vector lies in the top bits of the other three.
    """
    quads = np.ascontiguousarray(levels).view(np.uint32).reshape(len(levels) // PANEL, PANEL, -1)
    vectors = np.ascontiguousarray(quads.transpose(0, 2, 1)).view(np.uint8).reshape(-1, 4, VECTOR_BYTES)
    if bits == 8:
        return vectors.ravel()
    vectors = vectors + np.uint8(32)
    for index in range(3):
        vectors[:, index] |= vectors[:, 3] >> np.uint8(2 * index) << np.uint8(6)
    return vectors[:, :3].ravel()


def paired(outputs: NDArray[Any]) -> NDArray[Any]:
    """From a matrix's gates and then its ups, to panels that each hold some gates and then their ups."""
    return outputs.reshape(2, -1, PANEL // 2, *outputs.shape[1:]).swapaxes(0, 1).reshape(outputs.shape)


def unpaired(product: Floats) -> Floats:
    """Rows of such a matrix's outputs, in their first order."""
    return product.reshape(len(product), -1, 2, PANEL // 2).swapaxes(1, 2).reshape(product.shape)


def kv_bytes(head_size: int) -> int:
    """Of one token, in one head of one layer."""
    return 3 * head_size + 4 * SCALE_KINDS


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def element_type(annotation: Any) -> Any:
    """`np.float32` for `Floats`, and None for what is no array."""
    return get_args(get_args(annotation)[1])[0] if get_args(annotation) else None
