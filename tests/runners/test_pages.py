import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from genai_serving.kernels.layout import PAGE
from genai_serving.runners.native.pages import PageTables

SLOTS, LONGEST = 3, 4 * PAGE
ANY_SLOT, ANY_LENGTH = st.integers(0, SLOTS - 1), st.integers(0, LONGEST)


class Slots(RuleBasedStateMachine):
    """Pages hold a number for each token, and plain lists say what each slot should read."""

    def __init__(self):
        super().__init__()
        self.pages = np.zeros((SLOTS * LONGEST // PAGE + 1, PAGE))
        self.tables, self.expected, self.writes = PageTables(self.pages, SLOTS), [[]] * SLOTS, 0

    @rule(slot=ANY_SLOT, start=ANY_LENGTH, count=st.integers(1, 2 * PAGE))
    def write(self, slot, start, count):
        start, self.writes = min(start, len(self.expected[slot]), LONGEST - 1), self.writes + 1
        end = min(start + count, LONGEST)
        table = self.tables.for_writing(slot, start, end)
        for position in range(start, end):
            self.pages[table[position // PAGE], position % PAGE] = self.writes
        self.expected[slot] = self.expected[slot][:start] + [self.writes] * (end - start)

    @rule(source=ANY_SLOT, other=ANY_SLOT, length=ANY_LENGTH)
    def share(self, source, other, length):
        self.expected[other] = self.expected[source][:length]
        self.tables.share(source, other, len(self.expected[other]))

    @rule(slot=ANY_SLOT, length=ANY_LENGTH)
    def trim(self, slot, length):
        self.tables.trim(slot, length)
        self.expected[slot] = self.expected[slot][:length]

    @invariant()
    def each_slot_reads_its_own_and_no_page_leaks(self):
        tables = self.tables._tables.values()
        for table, expected in zip(tables, self.expected, strict=True):
            assert self.pages[table].ravel()[: len(expected)].tolist() == expected
        assert self.tables.in_use == len({page for table in tables for page in table})


TestSlots = Slots.TestCase
TestSlots.settings = settings(max_examples=50)


def test_a_slot_cannot_go_on_from_tokens_that_it_does_not_hold():
    tables = PageTables(np.zeros((4, PAGE)), 2)
    tables.for_writing(0, 0, 10)
    with pytest.raises(ValueError, match="holds 10 tokens, not 11"):
        tables.for_writing(0, 11, 12)
