"""Covering a product with tiles whose sums fit the registers.

A tile is `tile(product, row, vector)`. It computes the outputs from that row and that vector on, and its
height and width are constants, so each shape is compiled apart.
"""

from collections.abc import Callable
from typing import Any

from genai_serving.kernels.source.primitives import inlined, kernel
from genai_serving.kernels.source.vectors import TILE_SUMS

Tile = Callable[[Any, int, int], None]
Cover = Callable[[Any, int, int, int, int], None]


def widest(height: int) -> int:
    return next(width for width in (4, 2, 1) if height * width <= TILE_SUMS or width == 1)


def covering(tile_of: Callable[[int, int], Tile], heights: tuple[int, ...], *, ragged: bool) -> Cover:
    """`cover(product, row, end_row, vector, end_vector)`. Unless `ragged`, the vectors come in fours."""
    height, width = heights[0], widest(heights[0])
    band = _band(tile_of, height, width, ragged)
    lower = covering(tile_of, heights[1:], ragged=ragged) if heights[1:] else _nothing

    @kernel
    def cover(product: Any, row: int, end_row: int, vector: int, end_vector: int) -> None:
        while row + height <= end_row:
            band(product, row, end_row, vector, end_vector)
            row += height
        if row < end_row:
            lower(product, row, end_row, vector, end_vector)

    return cover


def _band(tile_of: Callable[[int, int], Tile], height: int, width: int, ragged: bool) -> Cover:
    tile = tile_of(height, width)
    narrower = _band(tile_of, height, width // 2, ragged) if ragged and width > 1 else _nothing

    @inlined
    def band(product: Any, row: int, end_row: int, vector: int, end_vector: int) -> None:
        while vector + width <= end_vector:
            tile(product, row, vector)
            vector += width
        narrower(product, row, end_row, vector, end_vector)

    return band


@inlined
def _nothing(product: Any, row: int, end_row: int, vector: int, end_vector: int) -> None:
    pass
