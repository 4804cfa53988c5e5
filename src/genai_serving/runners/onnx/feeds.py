"""The inputs of a rewired graph, and how chunks fill them.

Tokens travel as one flat row, so that matmuls see no padding. Attention alone sees them as
`[slots, longest chunk]`, over the span of slots that the chunks touch.
"""

from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.runners.base import Chunk

LOGITS = "logits"


class Input(StrEnum):
    TOKENS = "input_ids"  # [1, tokens]
    POSITIONS = "position_ids"  # [1, tokens]
    PAD = "pad_index"  # [slots, longest, 2]: the flat token at each padded place
    UNPAD = "unpad_index"  # [1, tokens, 2]: the padded place of each flat token
    WANTED = "wanted_index"  # [wanted]: the flat tokens whose logits are returned
    CHUNK_LENGTHS = "chunk_lengths"  # [slots]; 0 leaves a slot idle
    LAST_POSITIONS = "last_positions"  # [slots]
    LONGEST = "longest_sequence"
    LONG_ROTARY = "long_rotary"


def kv_names(tensor: int) -> tuple[str, str]:
    """A KV tensor's name as an input and as an output. Each layer has its keys, then its values."""
    return f"past.{tensor}", f"present.{tensor}"


def slot_span(chunks: list[Chunk]) -> range:
    slots = [chunk.slot for chunk in chunks]
    return range(min(slots), max(slots) + 1)


def feeds(chunks: list[Chunk]) -> dict[Input, NDArray[Any]]:
    span = slot_span(chunks)
    rows = np.array([chunk.slot - span.start for chunk in chunks])
    starts = np.array([chunk.start for chunk in chunks])
    lengths = np.array([len(chunk.tokens) for chunk in chunks])
    ends = lengths.cumsum()

    flat = np.arange(ends[-1])
    row_of, column_of = rows.repeat(lengths), flat - (ends - lengths).repeat(lengths)
    pad = np.zeros((len(span), lengths.max(), 2), np.int64)
    # Padding repeats the row's own last token: masking would not stop another row's NaN.
    pad[rows, :, 1] = ends[:, None] - 1
    pad[row_of, column_of, 1] = flat
    chunk_lengths, last_positions = np.zeros((2, len(span)), np.int32)
    chunk_lengths[rows], last_positions[rows] = lengths, starts + lengths - 1
    wanted = [i for chunk, end in zip(chunks, ends, strict=True) for i in range(end - chunk.wanted, end)]

    return {
        Input.TOKENS: np.array([[token for chunk in chunks for token in chunk.tokens]]),
        Input.POSITIONS: (starts.repeat(lengths) + column_of)[None],
        Input.PAD: pad,
        Input.UNPAD: np.stack([row_of, column_of], axis=-1)[None],
        # Some kernels refuse an empty tensor.
        Input.WANTED: np.array(wanted or [0]),
        Input.CHUNK_LENGTHS: chunk_lengths,
        Input.LAST_POSITIONS: last_positions,
        Input.LONGEST: np.array(last_positions.max() + 1, np.int32),
        Input.LONG_ROTARY: np.array(chunks[0].long_rotary),
    }
