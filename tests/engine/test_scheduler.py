from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from genai_serving.engine.scheduler import Scheduler
from genai_serving.engine.sequence import Job, Sequence
from genai_serving.runners.base import Capacity
from tests.support.logits import assert_close, open_runner, random_tokens, run_rows

CAPACITY = Capacity(slots=3, context=200, tokens=260, step_tokens=48)

jobs = st.builds(
    lambda family, shared, own, more, salt: Job(
        random_tokens(shared, family) + own, shared + len(own) + more, cache_salt=salt
    ),
    family=st.integers(0, 1),
    shared=st.integers(0, 90),
    own=st.lists(st.integers(3, 6), min_size=1, max_size=10),
    more=st.integers(1, 100),
    salt=st.sampled_from([None, None, "another"]),
)


class Scheduling(RuleBasedStateMachine):
    """A real runner in too little memory. A second one checks that each sequence reads its own KV."""

    def __init__(self, runner, oracle):
        super().__init__()
        self.runner, self.oracle, self.scheduler = runner, oracle, Scheduler(runner)
        self.open = []

    @precondition(lambda self: len(self.open) < 7)
    @rule(job=jobs)
    def arrive(self, job):
        self.open.append(Sequence(job))
        self.scheduler.waiting.append(self.open[-1])

    @precondition(lambda self: self.open)
    @rule(which=st.integers(0, 6), failed=st.booleans())
    def leave(self, which, failed):
        self.scheduler.remove(self.open.pop(which % len(self.open)), keep_kv=not failed)

    @rule(count=st.integers(1, 25))
    def run(self, count):
        for _ in range(count):
            if self.open:
                self.step()

    def step(self):
        works = self.scheduler.schedule()
        assert self.open[0] in self.scheduler.running, "the oldest is starved"
        assert 0 < sum(len(work.chunk.tokens) for work in works) <= CAPACITY.step_tokens
        for work, logits in zip(works, self.runner.run([work.chunk for work in works]), strict=True):
            sequence = work.sequence
            if len(logits) and len(sequence.tokens) % 16 == 0:
                assert_close(logits[0], run_rows(self.oracle, [sequence.tokens])[0][-1])
            sequence.advance(logits, work.draft)
            self.scheduler.commit(work)
            if sequence.finish_reason:
                assert len(sequence.tokens) == sequence.job.max_length
                self.scheduler.remove(sequence)
                self.open.remove(sequence)  # raises if it has ended before
        self.nothing_leaks()

    @invariant()
    def nothing_leaks(self):
        running, slots = self.scheduler.running, self.scheduler.cache.slots
        assert [*running, *self.scheduler.waiting] == self.open
        assert sorted(slot.index for slot in running.values()) == [slot.index for slot in slots if slot.busy]
        assert all(sequence.tokens[: len(slot.tokens)] == slot.tokens for sequence, slot in running.items())
        assert sum(len(slot.tokens) for slot in slots) <= CAPACITY.tokens

    def teardown(self):
        self.run(sum(sequence.job.max_length for sequence in self.open))
        assert not self.open


def test_every_sequence_ends_once_within_the_budgets_on_its_own_kv(safetensors):
    runner, oracle = (open_runner(safetensors("llama"), precision="fp32") for _ in range(2))
    runner.capacity = CAPACITY
    run_state_machine_as_test(
        lambda: Scheduling(runner, oracle), settings=settings(max_examples=40, stateful_step_count=30)
    )


def test_a_runner_of_one_slot_gets_whole_steps(safetensors):
    """The genai runner picks its rotary factors by the length of a prompt's first chunk."""
    runner = open_runner(safetensors("llama"), precision="fp32")
    runner.capacity = replace(CAPACITY, slots=1)
    scheduler = Scheduler(runner)
    scheduler.waiting.extend(Sequence(Job(random_tokens(150, seed), 151)) for seed in range(2))
    assert [len(work.chunk.tokens) for work in scheduler.schedule()] == [CAPACITY.step_tokens]
