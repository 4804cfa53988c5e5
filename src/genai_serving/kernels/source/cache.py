"""Writing a step's tokens into the KV cache."""

from typing import NamedTuple

import numpy as np

from genai_serving.kernels import layout
from genai_serving.kernels.layout import (
    INVERSE_VALUE_SCALE,
    KEY_SCALE,
    LANES,
    LOG_VALUE_SCALE,
    PAGE,
    Bytes,
    Floats,
    SignedBytes,
    Words,
)
from genai_serving.kernels.operations import POSITION, ROW_FIELDS, TABLE, Cache, Heads, Remember
from genai_serving.kernels.source.primitives import inlined, kernel, view
from genai_serving.kernels.source.rows import inverse_rms, share_of, tasks_for
from genai_serving.kernels.source.vectors import floats, larger, largest, load, magnitude, store

# Queries and keys are scaled to this length, so that no product of two can overflow 32 bits.
_LENGTH = 32000

_kv_bytes = inlined(layout.kv_bytes)


class HeadPage(NamedTuple):
    keys: Words
    values: SignedBytes
    scales: Floats


@inlined
def page_of(cache: Cache, heads: Heads, page: int, head: int) -> HeadPage:
    memory = cache.pages[
        ((page * cache.layers + cache.layer) * heads.kv + head) * PAGE * _kv_bytes(heads.size) :
    ]
    return HeadPage(
        view(memory, np.int16),
        view(memory[2 * PAGE * heads.size :], np.int8),
        view(memory[3 * PAGE * heads.size :], np.float32),
    )


@kernel
def count_tasks(remember: Remember, threads: int) -> int:
    """Neighbouring tokens' keys share cache lines, so threads divide the heads before the rows."""
    rows, heads = remember.placement.rows, remember.heads.kv
    if rows.now[0] * heads * remember.heads.size <= 1024:
        return int(rows.now[0] > 0)
    return heads * -(-tasks_for(rows, threads) // heads)


@kernel
def run_task(remember: Remember, task: int, tasks: int, scratch: Bytes) -> None:
    heads = remember.heads.kv
    parts = max(1, tasks // heads)
    for unit in range(heads * parts * task // tasks, heads * parts * (task + 1) // tasks):
        for row in share_of(remember.placement.rows, unit % parts, parts):
            _remember(remember, unit // parts, row, scratch)


@inlined
def _remember(remember: Remember, head: int, row: int, scratch: Bytes) -> None:
    placement, (kv_heads, group, size) = remember.placement, remember.heads
    source, angles = remember.source[row * remember.stride :], remember.angles[row * 2 * remember.pairs :]
    turned, rounded = view(scratch, np.float32), scratch[4 * size :]
    for member in range(group):
        index = (head * placement.rows.most + row) * group + member
        query = source[(head * group + member) * size :]
        _turn(query, size, remember.gains, remember.epsilon, angles, remember.pairs, turned)
        remember.queries.scales[index] = _to_words(turned, size, remember.queries.levels[index * size :])

    place = placement.places[row * ROW_FIELDS :]
    number, token = placement.tables[place[TABLE] + place[POSITION] // PAGE], place[POSITION] % PAGE
    page = page_of(remember.cache, remember.heads, number, head)
    key, value = source[(kv_heads * group + head) * size :], source[(kv_heads * (group + 1) + head) * size :]
    _turn(key, size, remember.gains[size:], remember.epsilon, angles, remember.pairs, turned)
    page.scales[KEY_SCALE * PAGE + token] = _to_words(turned, size, view(rounded, np.int16))
    for pair in range(size // 2):
        view(page.keys, np.int32)[pair * PAGE + token] = view(rounded, np.int32)[pair]

    scale = _to_bytes(value, size, view(rounded, np.int8))
    page.scales[LOG_VALUE_SCALE * PAGE + token] = np.log2(scale)
    page.scales[INVERSE_VALUE_SCALE * PAGE + token] = 1 / scale
    values = page.values[token // 2 * 2 * size + token % 2 :]
    for i in range(size):
        values[2 * i] = view(rounded, np.int8)[i]


@kernel
def _to_words(head: Floats, size: int, levels: Words) -> float:
    """Returns the scale."""
    factor = inverse_rms(head, size, 1e-24) * _LENGTH / np.sqrt(size)
    for i in range(0, size, LANES):
        store(levels, i, load(head, i) * factor)
    return float(1 / factor)


@inlined
def _to_bytes(head: Floats, size: int, levels: SignedBytes) -> float:
    """Returns the scale."""
    peaks = floats(1e-10)
    for i in range(0, size, LANES):
        peaks = larger(magnitude(load(head, i)), peaks)
    scale = largest(peaks) / 127
    for i in range(0, size, LANES):
        store(levels, i, load(head, i) * (1 / scale))
    return float(scale)


@kernel
def _turn(
    head: Floats, size: int, gains: Floats, epsilon: float, angles: Floats, pairs: int, out: Floats
) -> None:
    scale = inverse_rms(head, size, epsilon) if epsilon else 1.0
    for i in range(0, size, LANES):
        store(out, i, load(head, i) * scale * load(gains, i) if epsilon else load(head, i))
    whole = pairs // LANES * LANES
    for i in range(0, whole, LANES):
        x, y, cos, sin = load(out, i), load(out, pairs + i), load(angles, i), load(angles, pairs + i)
        store(out, i, x * cos - y * sin)
        store(out, pairs + i, y * cos + x * sin)
    for i in range(whole, pairs):
        a, b = out[i], out[pairs + i]
        out[i], out[pairs + i] = a * angles[i] - b * angles[pairs + i], b * angles[i] + a * angles[pairs + i]
