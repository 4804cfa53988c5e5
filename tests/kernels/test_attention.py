"""The cache and attention, against NumPy."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from genai_serving.kernels import operations as ops
from genai_serving.kernels.bounds import Stretch, partials_size
from genai_serving.kernels.layout import PAGE, SEGMENT, kv_bytes
from genai_serving.kernels.placement import new_placement, place
from tests.support.guarded import guarded


@dataclass
class Case:
    heads: ops.Heads
    window: int = 10**6
    cap: float = 0.0
    epsilon: float = 0.0
    # The share of each head that turns.
    turning: float = 1.0

    def __post_init__(self):
        self.pairs = int(self.heads.size * self.turning / 2)
        self.width = self.heads.kv * (self.heads.group + 2) * self.heads.size
        self.gains = np.random.default_rng(0).uniform(0.5, 1.5, (2, self.heads.size))

    def sequence(self, length):
        """Its queries, keys and values, and its cosines and sines."""
        random = np.random.default_rng(length)
        turns = random.uniform(0, 7, (length, self.pairs))
        qkv = random.normal(size=(length, self.width))
        # Values that eight bits hold exactly, each with a scale of its own.
        values = qkv.reshape(length, -1, self.heads.size)[:, -self.heads.kv :]
        values[:] = np.rint(127 * values / np.abs(values).max(-1, keepdims=True))
        values *= random.uniform(0.001, 0.03, (length, self.heads.kv, 1))
        return qkv, np.stack([np.cos(turns), np.sin(turns)], axis=1)

    def expected(self, qkv, angles):
        kv, group, size = self.heads
        queries, keys, values = np.split(qkv.reshape(len(qkv), -1, size), [kv * group, kv * (group + 1)], 1)
        queries, keys = (
            self._turned(*pair, angles) for pair in zip((queries, keys), self.gains, strict=True)
        )
        keys, values = (each.repeat(group, axis=1) for each in (keys, values))
        scores = queries.swapaxes(0, 1) @ keys.transpose(1, 2, 0) * size**-0.5
        scores = np.tanh(scores / self.cap) * self.cap if self.cap else scores
        distance = np.subtract.outer(range(len(qkv)), range(len(qkv)))
        weights = np.exp(scores) * ((distance >= 0) & (distance < self.window))
        return np.hstack(weights / weights.sum(-1, keepdims=True) @ values.swapaxes(0, 1))

    def actual(self, run, sequences, steps, shared=0):
        """Each step says how many more tokens of each sequence it takes. Pages are dealt out at random,
        and the first `shared` tokens have the same ones in every sequence.
        """
        counts = [-(-len(qkv) // PAGE) for qkv, _ in sequences]
        tables = np.split(np.random.default_rng(0).permutation(sum(counts)), np.cumsum(counts))
        for table in tables[1 : len(sequences)]:
            table[: shared // PAGE] = tables[0][: shared // PAGE]
        results, done = [[] for _ in sequences], [0] * len(sequences)
        with guarded() as guard:
            pages = guard(
                np.full((sum(counts), 2, self.heads.kv, PAGE * kv_bytes(self.heads.size)), 0xFF), "u1"
            )
            for step in steps:
                taken = {i: slice(done[i], done[i] + count) for i, count in enumerate(step) if count}
                placement = new_placement(sum(step), sum(counts), sum(counts))
                place(placement, [Stretch(done[i], step[i], tables[i].tolist()) for i in taken])
                inputs = (np.concatenate([sequences[i][k][taken[i]] for i in taken]) for k in range(2))
                attended = self._step(run, guard, placement, ops.Cache(pages, 2, 1), *inputs)
                for i, rows in enumerate(np.split(attended, np.cumsum(step)[:-1])):
                    results[i].append(rows)
                    done[i] += step[i]
        assert (pages[:, 0] == 0xFF).all(), "another layer's part of the cache was written"
        return list(map(np.concatenate, results))

    def _step(self, run, guard, placement, cache, qkv, angles):
        heads, unset = self.heads, np.full((len(qkv), np.prod(self.heads)), np.nan)
        queries = ops.Queries(guard(np.zeros_like(unset), np.int16), guard(unset[:, :: heads.size]))
        attended = guard(unset)
        partials = guard(np.full(partials_size(placement, heads), np.nan))
        turning = guard(self.gains), self.epsilon, guard(angles), self.pairs
        run(
            ops.Remember(placement, heads, guard(qkv), self.width, *turning, cache, queries),
            ops.Attend(placement, heads, queries, cache, heads.size**-0.5, self.window, self.cap, partials),
            ops.Merge(placement, heads, partials, attended),
        )
        return attended

    def _turned(self, heads, gains, angles):
        if self.epsilon:
            heads = heads / np.sqrt(np.square(heads).mean(-1, keepdims=True) + self.epsilon) * gains
        x, y, rest = np.split(heads, [self.pairs, 2 * self.pairs], axis=2)
        cos, sin = angles[:, None, 0], angles[:, None, 1]
        return np.concatenate([x * cos - y * sin, y * cos + x * sin, rest], axis=2)


CASES = st.builds(
    Case,
    st.builds(
        ops.Heads, st.integers(1, 2), st.sampled_from([1, 2, 3, 7]), st.sampled_from([16, 48, 96, 112])
    ),
    window=st.sampled_from([1, 17, PAGE, 130, 10**6]),
    cap=st.sampled_from([0.0, 2.0]),
    epsilon=st.sampled_from([0.0, 0.1]),
    turning=st.sampled_from([0, 0.75, 1]),
)
STEPS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 90)), min_size=1, max_size=4)
SEGMENTS = [(SEGMENT - 3, 5), (7, 1), (SEGMENT - 4, 2), (1, 1), (24, 1), (25, 1)]


@settings(max_examples=30)
@given(CASES, STEPS)
@example(Case(ops.Heads(1, 2, 32)), SEGMENTS)
@example(Case(ops.Heads(1, 1, 16), window=SEGMENT + 9), SEGMENTS)
@example(Case(ops.Heads(1, 1, 16), window=9), SEGMENTS)
def test_attention_is_right_and_the_same_however_it_is_cut(run, case, steps):
    steps = [(1, 0), *steps]
    lengths = list(map(sum, zip(*steps, strict=True)))
    sequences = list(map(case.sequence, lengths))
    for sequence, attended in zip(sequences, case.actual(run, sequences, steps), strict=True):
        np.testing.assert_allclose(attended, case.expected(*sequence), atol=1e-3)
        np.testing.assert_array_equal(attended, case.actual(run, [sequence], [[len(attended)]])[0])


@pytest.mark.parametrize("window", [9, SEGMENT + 40, 10**6])
@pytest.mark.parametrize("shared", [SEGMENT, 2 * SEGMENT])
def test_rows_that_share_a_prefix_get_what_they_would_alone(run, window, shared):
    case = Case(ops.Heads(2, 3, 16), window=window)
    steps = [(shared + 70, shared, shared + SEGMENT + 3), (1, 1, 1), (5, 1, 4), (20, 4, 2)]
    sequences = [case.sequence(sum(counts)) for counts in zip(*steps, strict=True)]
    for qkv, angles in sequences:
        qkv[:shared], angles[:shared] = (part[:shared] for part in sequences[0])
    for sequence, attended in zip(sequences, case.actual(run, sequences, steps, shared), strict=True):
        np.testing.assert_array_equal(attended, case.actual(run, [sequence], [[len(attended)]])[0])


def test_a_shared_segment_is_one_task():
    placement = new_placement(512, 100, 100)
    place(placement, [Stretch(SEGMENT + 5, 1, [*range(SEGMENT // PAGE), 50 + row]) for row in range(8)])
    assert placement.span_count.now[0] == 1 + 8


@pytest.mark.parametrize("size", [0, 1e-6, 1, 1e4])
def test_no_sum_overflows_when_every_token_is_the_same(run, size):
    case = Case(ops.Heads(1, 1, 256), turning=0)
    sequence = np.full((SEGMENT, case.width), size), np.zeros((SEGMENT, 2, 0))
    np.testing.assert_allclose(case.actual(run, [sequence], [[SEGMENT]])[0], size, rtol=1e-3)


def test_a_lone_row_has_a_task_for_each_segment_of_its_context():
    placement = new_placement(512, 1000, 1000)
    place(placement, [Stretch(31 * SEGMENT + 5, 1, list(range(1000)))])
    assert placement.span_count.now[0] == 32
