"""A decoder in a prepared folder: its description in one file, and its arrays in another that is mapped."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from genai_serving.kernels.layout import VECTOR_BYTES, Floats
from genai_serving.kernels.memory import with_huge_pages
from genai_serving.kernels.operations import Matrix
from genai_serving.runners.native.decoder import Decoder

DESCRIPTION, WEIGHTS = "decoder.json", "weights.bin"
EMBEDDING = "embedding"
_MATRIX_PARTS = ("panels", "offsets", "scales", "bias")

Arrays = Mapping[str, NDArray[Any]]


class Extent(BaseModel):
    offset: int
    dtype: str
    shape: tuple[int, ...]


class StoredDecoder(BaseModel):
    decoder: Decoder
    arrays: dict[str, Extent]


def append(file: BinaryIO, arrays: Arrays) -> dict[str, Extent]:
    """Each array begins at a cache line."""
    extents = {}
    for name, array in arrays.items():
        file.write(bytes(-file.tell() % VECTOR_BYTES))
        extents[name] = Extent(offset=file.tell(), dtype=array.dtype.str, shape=array.shape)
        file.write(np.ascontiguousarray(array).data)
    return extents


def mapped(file: Path, extents: Mapping[str, Extent]) -> Arrays:
    """Processes that map one file share its memory."""
    with file.open("rb") as stream:
        memory = with_huge_pages(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    return {name: np.ndarray(each.shape, each.dtype, memory, each.offset) for name, each in extents.items()}


def open_decoder(folder: Path) -> tuple[Decoder, Arrays]:
    stored = StoredDecoder.model_validate_json((folder / DESCRIPTION).read_bytes())
    return stored.decoder, mapped(folder / WEIGHTS, stored.arrays)


def arrays_of(name: str, gains: Floats, matrix: Matrix) -> Arrays:
    """`gains` are for the matrix's inputs."""
    return {f"{name}.gains": gains} | {f"{name}.{part}": getattr(matrix, part) for part in _MATRIX_PARTS}


def matrix_in(arrays: Arrays, name: str) -> Matrix:
    panels, offsets, scales, bias = (arrays[f"{name}.{part}"] for part in _MATRIX_PARTS)
    inputs, outputs = len(arrays[f"{name}.gains"]), len(scales)
    return Matrix(inputs, outputs, 8 * panels.size // (inputs * outputs), panels, offsets, scales, bias)
