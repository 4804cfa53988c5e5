"""Writing a step's tokens into the KV cache."""

import numpy as np

from genai_serving.kernels.layout import LANES, PAGE, Bytes, Floats, Halves
from genai_serving.kernels.operations import POSITION, ROW_FIELDS, TABLE, Cache, Heads, Remember
from genai_serving.kernels.source.primitives import inlined, kernel, view
from genai_serving.kernels.source.rows import inverse_rms, share_of, tasks_for
from genai_serving.kernels.source.vectors import load, store


@inlined
def keys_of(cache: Cache, heads: Heads, page: int, head: int) -> Halves:
    """Its values follow them."""
    return cache.pages[((page * cache.layers + cache.layer) * heads.kv + head) * 2 * PAGE * heads.size :]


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
    queries = remember.queries[(head * placement.rows.most + row) * group * size :]
    for member in range(group):
        query = source[(head * group + member) * size :]
        _turn(query, size, remember.gains, remember.epsilon, angles, remember.pairs, queries[member * size :])
    key, value = source[(kv_heads * group + head) * size :], source[(kv_heads * (group + 1) + head) * size :]
    turned, halves = view(scratch, np.float32), view(scratch[4 * size :], np.uint16)
    _turn(key, size, remember.gains[size:], remember.epsilon, angles, remember.pairs, turned)

    place = placement.places[row * ROW_FIELDS :]
    page, token = placement.tables[place[TABLE] + place[POSITION] // PAGE], place[POSITION] % PAGE
    keys = keys_of(remember.cache, remember.heads, page, head)
    for i in range(0, size, LANES):
        store(halves, i, load(turned, i))
        store(keys, (PAGE + token) * size + i, load(value, i))
    for i in range(size):
        keys[i * PAGE + token] = halves[i]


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
