from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from genai_serving.engine.scheduler import Scheduler
from genai_serving.engine.sequence import Job, Sequence
from genai_serving.kernels.layout import PAGE
from tests.support.logits import assert_close, open_runner, random_tokens, run_rows

SLOTS, BUDGET, STEP_TOKENS = 3, 5 * PAGE, 48

jobs = st.builds(
    lambda family, shared, own, more, salt, owner: Job(
        random_tokens(shared, family) + own, shared + len(own) + more, cache_salt=salt, owner=owner
    ),
    family=st.integers(0, 1),
    shared=st.integers(0, 140),
    own=st.lists(st.integers(3, 6), min_size=1, max_size=10),
    more=st.integers(1, 100),
    salt=st.sampled_from([None, None, "another"]),
    owner=st.sampled_from([None, "one", "other"]),
)


@pytest.fixture(params=["int8", "fp32"], ids=["pages", "slots"])
def small_runner(request, safetensors):
    def of(slots=SLOTS, budget=BUDGET):
        token_bytes = 2 * 2 * (60 if request.param == "int8" else 128)
        options = {"max_batch": slots, "kv_cache_gb": budget * token_bytes / 2**30}
        runner = open_runner(safetensors("llama"), precision=request.param, **options)
        assert runner.capacity.tokens == budget
        runner.capacity = replace(runner.capacity, step_tokens=STEP_TOKENS)
        return runner

    return of


class Steps:
    def __init__(self, runner):
        self.runner, self.scheduler, self.open = runner, Scheduler(runner), []

    def add(self, job):
        self.open.append(sequence := Sequence(job))
        self.scheduler.add(sequence)
        return sequence

    def take(self, check=lambda sequence, logits: None):
        works = self.scheduler.schedule()
        for work, logits in zip(works, self.runner.run([work.chunk for work in works]), strict=True):
            check(sequence := work.sequence, logits)
            sequence.advance(logits, work.draft)
            self.scheduler.commit(work)
            if sequence.finish_reason:
                assert len(sequence.tokens) == sequence.job.max_length
                self.scheduler.remove(sequence)
                self.open.remove(sequence)  # raises if it has ended before
        return works

    def until_the_end_of(self, sequence):
        return next(count for count in range(10**4) if sequence.finish_reason or not self.take())


class Scheduling(RuleBasedStateMachine):
    """A real runner in too little memory. A second one checks that each sequence reads its own KV."""

    def __init__(self, runner, oracle):
        super().__init__()
        self.steps, self.oracle, self.salts = Steps(runner), oracle, Counter()

    @precondition(lambda self: len(self.steps.open) < 7)
    @rule(job=jobs)
    def arrive(self, job):
        self.steps.add(job)
        self.salts[job.cache_salt] += 1

    @precondition(lambda self: self.steps.open)
    @rule(which=st.integers(0, 6), failed=st.booleans())
    def leave(self, which, failed):
        self.steps.scheduler.remove(self.steps.open.pop(which % len(self.steps.open)), failed=failed)

    @rule(count=st.integers(1, 25))
    def run(self, count):
        for _ in range(count):
            if self.steps.open:
                self.step()

    def step(self):
        scheduler, (first, _) = self.steps.scheduler, next(self.steps.scheduler._rota.ranked())
        works = self.steps.take(self.check)
        alike = any(work.sequence.tokens[:32] == first.tokens[:32] and work.prompt_tokens for work in works)
        assert alike or first in [work.sequence for work in works], "the first in line is starved"
        assert 0 < sum(len(work.chunk.tokens) for work in works) <= STEP_TOKENS
        assert len({work.chunk.slot for work in works}) == len(works)
        assert scheduler.waiting + len(scheduler.seats.running) == len(self.steps.open)
        assert scheduler.seats.cache.share_in_use <= 1

    def check(self, sequence, logits):
        assert self.salts[sequence.job.cache_salt] > 1 or not sequence.cached_tokens
        if len(logits) and (len(sequence.tokens) % 16 == 0 or sequence.tokens == sequence.job.prompt):
            assert_close(logits[0], run_rows(self.oracle, [sequence.tokens])[0][-1])

    def teardown(self):
        self.run(sum(sequence.job.max_length for sequence in self.steps.open))
        assert not self.steps.open
        assert self.steps.scheduler.seats.cache.share_in_use == 0


def test_every_sequence_ends_once_within_the_budgets_on_its_own_kv(small_runner):
    runner, oracle = small_runner(), small_runner()
    run_state_machine_as_test(
        lambda: Scheduling(runner, oracle), settings=settings(max_examples=30, stateful_step_count=30)
    )


def job(length, more, seed=0, **options):
    return Job(random_tokens(length, seed), length + more, **options)


@pytest.mark.parametrize(
    ("length", "more", "seeds"), [(10, 200, range(50)), (250, 5, range(50)), (250, 5, [0, 0])]
)
def test_a_short_request_passes_one_of_many_sequences(small_runner, length, more, seeds):
    steps = Steps(small_runner(budget=20 * PAGE))
    for seed in seeds:
        steps.add(job(length, more, seed, owner="large"))
    steps.take()
    assert steps.until_the_end_of(steps.add(job(12, 1, 99))) == 1
    while steps.open:
        assert steps.take()


def test_a_sequence_that_does_not_fit_is_passed_but_not_starved(small_runner):
    steps = Steps(small_runner())
    first, large = steps.add(job(100, 27)), steps.add(job(250, 2, 1))
    assert steps.until_the_end_of(steps.add(job(10, 2, 2))) <= 3
    passer = steps.add(job(10, 110, 3))
    steps.until_the_end_of(first)
    assert passer in steps.scheduler.seats.running
    assert large not in steps.scheduler.seats.running
    assert steps.until_the_end_of(large) <= 250 // 16 + 2
    assert not passer.finish_reason


def test_two_users_of_one_system_prompt_keep_their_histories(small_runner):
    steps, system = Steps(small_runner(budget=20 * PAGE)), random_tokens(140)
    steps.until_the_end_of(first := steps.add(Job(system + random_tokens(40, 1), 190)))
    steps.until_the_end_of(other := steps.add(Job(system + random_tokens(40, 2), 190)))
    steps.until_the_end_of(again := steps.add(Job([*first.tokens, 5, 6], 195)))
    assert (other.cached_tokens, again.cached_tokens) == (140, 189)


def test_the_budget_counts_a_shared_page_once(safetensors):
    runner = open_runner(safetensors("llama"), precision="int8", kv_cache_gb=12 * PAGE * 240 / 2**30)
    steps = Steps(runner)
    for _ in range(8):
        steps.add(job(3 * PAGE + 1, 20))
    assert max(len(steps.take()) for _ in range(10)) == 8


def test_a_runner_of_one_slot_gets_whole_steps(small_runner):
    """The genai runner picks its rotary factors by the length of a prompt's first chunk."""
    steps = Steps(small_runner(slots=1))
    for seed in range(2):
        steps.add(job(150, 1, seed))
    assert [len(work.chunk.tokens) for work in steps.take()] == [STEP_TOKENS]
