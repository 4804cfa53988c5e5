"""Buffers for the kernels, each between two guard zones."""

from contextlib import contextmanager

import numpy as np

from genai_serving.kernels.operations import Rows

# Odd, so that no buffer is aligned.
_ELEMENTS = 1025


@contextmanager
def guarded():
    """Yields a function that puts an array between guard zones. They are NaNs, so a stray read shows."""
    zones = []

    def guard(values, dtype=np.float32):
        values = np.asarray(values, dtype)
        whole = np.empty(values.size + 2 * _ELEMENTS, dtype)
        whole.view(np.uint8)[:] = 0xFF
        before, inside, after = np.split(whole, [_ELEMENTS, _ELEMENTS + values.size])
        inside[:] = values.ravel()
        zones.extend((before, after))
        return inside.reshape(values.shape)

    yield guard
    assert all((zone.view(np.uint8) == 0xFF).all() for zone in zones), "a kernel wrote outside its buffer"


def rows(count):
    return Rows(np.array([count]), count)
