"""Buffers for the kernels."""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from genai_serving.kernels.operations import Rows
from genai_serving.system.machine import reserve


def new_buffer(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that begin at a page, and take memory only once they are written."""
    size = math.prod(shape)
    return np.frombuffer(
        with_huge_pages(reserve(max(1, size) * np.dtype(dtype).itemsize)), dtype, size
    ).reshape(shape)


def with_huge_pages(memory: mmap.mmap) -> mmap.mmap:
    if sys.platform == "linux":
        with suppress(OSError):  # not every Linux has them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def new_rows(most: int) -> Rows:
    return Rows(np.zeros(1, np.int64), most)
