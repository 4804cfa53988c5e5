import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from genai_serving.kernels.layout import PAGE, pages_for
from genai_serving.runners.base import Kind, Prefix, common_prefix
from genai_serving.runners.native.pages import PageCache

SLOTS, PAGES = 3, 7
KIND = Kind(None, False)
KINDS = st.sampled_from([KIND, KIND, Kind("another", False), Kind(None, True)])
RUNS = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([1, 20, PAGE - 1, PAGE, 90])), min_size=1, max_size=3
)
# Long runs of two tokens, so that sequences often begin alike.
TOKENS = RUNS.map(lambda runs: [token for token, count in runs for _ in range(count)])


def kv_of(tokens, kind):
    """As in a model, it depends on every earlier token. It also tells the kinds apart."""
    return [hash((kind, *tokens[: end + 1])) for end in range(len(tokens))]


def serve(cache, tokens, kind=KIND):
    """How many of the tokens the cache had."""
    slot, length = cache.claim(Prefix(tokens, kind))
    cache.for_writing(slot, length, len(tokens))
    cache.commit(slot, tokens[length:])
    cache.release(slot)
    return length


class Pages(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.memory = np.zeros((PAGES, PAGE), np.int64)
        self.cache, self.held = PageCache(self.memory, SLOTS), {}

    def lengths(self):
        return {slot: len(held.tokens) for slot, held in self.held.items()}

    @precondition(lambda self: len(self.held) < SLOTS)
    @rule(tokens=TOKENS, kind=KINDS)
    def claim(self, tokens, kind):
        if self.cache.fits(self.lengths(), (Prefix(tokens, kind), len(tokens))):
            slot, length = self.cache.claim(Prefix(tokens, kind))
            alike = [held.tokens for held in self.held.values() if held.kind == kind]
            assert length >= max((common_prefix(other, tokens) for other in alike), default=0)
            assert slot not in self.held
            self.held[slot] = Prefix(tokens[:length], kind)

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, SLOTS), more=TOKENS, wrong=st.sampled_from([0, 0, 3]))
    def write(self, which, more, wrong):
        slot = list(self.held)[which % len(self.held)]
        tokens, kind = self.held[slot]
        written = tokens + more + [9] * wrong
        if self.cache.fits(self.lengths() | {slot: len(written)}):
            table, kv = self.cache.for_writing(slot, len(tokens), len(written)), kv_of(written, kind)
            for position in range(len(tokens), len(written)):
                self.memory[table[position // PAGE], position % PAGE] = kv[position]
            self.cache.commit(slot, more)
            tokens += more

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, SLOTS))
    def release(self, which):
        self.cache.release(slot := list(self.held)[which % len(self.held)])
        del self.held[slot]

    @invariant()
    def each_slot_reads_its_own_kv_and_a_shared_page_counts_once(self):
        distinct = set()
        for slot, (tokens, kind) in self.held.items():
            table, kv = self.cache.for_writing(slot, len(tokens), len(tokens)), kv_of(tokens, kind)
            assert self.memory[table].ravel()[: len(tokens)].tolist() == kv
            distinct |= {*kv[PAGE - 1 :: PAGE], *[slot] * (len(table) - len(tokens) // PAGE)}
        assert self.cache.share_in_use == len(distinct) / PAGES
        assert self.cache.fits(self.lengths())

    def teardown(self):
        """If a page had leaked, a sequence could no longer have them all."""
        for slot in self.held:
            self.cache.release(slot)
        assert serve(self.cache, [7] * PAGES * PAGE) == 0


TestPages = Pages.TestCase
TestPages.settings = settings(max_examples=100, stateful_step_count=25)


def cache_of(tokens):
    return PageCache(np.zeros((pages_for(tokens), 1)), 2)


def test_the_least_recently_used_is_evicted_from_its_end():
    cache, (first, second, third) = cache_of(5 * PAGE), ([token] * 2 * PAGE for token in range(3))
    assert [serve(cache, each) for each in (first, second, first, third)] == [0, 0, 2 * PAGE, 0]
    assert [serve(cache, each) for each in (first, third, second)] == [2 * PAGE, 2 * PAGE, PAGE]


def test_memory_grows_only_for_sequences_that_come_back():
    cache, conversations = cache_of(10**6), [[token] * 1000 for token in range(40)]
    rounds = [[serve(cache, each) for each in conversations] for _ in range(4)]
    assert not any(rounds[0] + rounds[1][:20])
    assert min(rounds[3]) >= 1000 // PAGE * PAGE
    for token in range(100, 300):
        serve(cache, [token] * 1000)
    assert cache._pool._made < 2 * 40 * pages_for(1000)


@pytest.mark.parametrize("start", [4, 11])
def test_a_slot_goes_on_only_from_tokens_that_are_its_own_to_replace(start):
    cache = cache_of(4 * PAGE)
    slot, _ = cache.claim(Prefix([], KIND))
    cache.for_writing(slot, 0, 10)
    cache.commit(slot, [1] * 5)
    with pytest.raises(ValueError, match=f"not {start}"):
        cache.for_writing(slot, start, 12)
