"""What the kernels can be asked to do. A program is a list of these, and `bounds` checks each."""

from typing import NamedTuple

from genai_serving.kernels.layout import Bytes, Floats, Indexes, Sums, Words


class Rows(NamedTuple):
    """How many rows a step has, and how many its buffers have room for."""

    now: Indexes
    most: int


class Rounded(NamedTuple):
    """Activations in eight bits, with a scale for each row."""

    rows: Rows
    levels: Bytes
    # The rows that `levels` is laid out for.
    height: int
    scales: Floats


class Matrix(NamedTuple):
    inputs: int
    outputs: int
    bits: int
    panels: Bytes
    # These have an entry for each output. `offsets` undoes the activations' ZERO.
    offsets: Sums
    scales: Floats
    bias: Floats


class Quantise(NamedTuple):
    """Each row times `gains`, rotated and rounded. An `epsilon` above 0 puts an RMS norm first."""

    source: Floats
    width: int
    gains: Floats
    epsilon: float
    target: Rounded


# What becomes of a product. The last two are gates, which halve the outputs.
WRITE, ADD, SILU, GELU = range(4)


class Multiply(NamedTuple):
    source: Rounded
    matrix: Matrix
    ending: int
    target: Floats


class AddNormed(NamedTuple):
    """Adds the RMS norm of each row of `source`, times `gains`, to `target`."""

    rows: Rows
    source: Floats
    width: int
    gains: Floats
    epsilon: float
    target: Floats


class Keep(NamedTuple):
    """Moves the rows that `picks` lists, in rising order, to the front."""

    rows: Rows
    picks: Indexes
    width: int
    buffer: Floats


class Heads(NamedTuple):
    kv: int
    # The query heads that share each KV head.
    group: int
    size: int


class Cache(NamedTuple):
    """One layer's part of the pages, `[pages, layers, KV heads, PAGE * kv_bytes(head size)]`."""

    pages: Bytes
    layers: int
    layer: int


class Queries(NamedTuple):
    """`[KV heads, rows, group, head size]` in 16 bits, with a scale for each query."""

    levels: Words
    scales: Floats


# A span is some rows, and the segments that one task reads for them. The rows have the same pages there.
FIRST_ROW, ROW_COUNT, FIRST_SEGMENT, END_SEGMENT, FIRST_PARTIAL, SPAN_FIELDS = range(6)
# A row has its position, the start of its sequence's page table, and the places of its partial results.
POSITION, TABLE, PARTIAL, PARTIAL_COUNT, PARTIAL_STRIDE, ROW_FIELDS = range(6)


class Placement(NamedTuple):
    """Where a step's rows stand in their sequences. `placement.place` fills it."""

    rows: Rows
    places: Indexes
    tables: Indexes
    page_count: int
    span_count: Rows
    spans: Indexes


class Remember(NamedTuple):
    """Turns each row's queries and keys by its angles, and writes its keys and values into the cache."""

    placement: Placement
    heads: Heads
    # Each row has its queries, keys and values, in `stride` floats.
    source: Floats
    stride: int
    # With an `epsilon` above 0, queries and keys first get an RMS norm. `gains` is `[2, head size]`.
    gains: Floats
    epsilon: float
    # `[rows, 2, pairs]`: cosines and sines. Channel `i` turns with channel `i + pairs`.
    angles: Floats
    pairs: int
    cache: Cache
    queries: Queries


class Attend(NamedTuple):
    placement: Placement
    heads: Heads
    queries: Queries
    cache: Cache
    scale: float
    # A row sees this many tokens, with its own.
    window: int
    # Above 0, scores are bent so that none exceeds this.
    cap: float
    # `[spans' rows, query heads, head size + LANES]`
    partials: Floats


class Merge(NamedTuple):
    """Joins each row's partial results into attention's output."""

    placement: Placement
    heads: Heads
    partials: Floats
    target: Floats


Operation = Quantise | Multiply | AddNormed | Keep | Remember | Attend | Merge
