import asyncio
import gc
import weakref
from collections import Counter
from contextlib import aclosing

import numpy as np
import pytest

from genai_serving.core.sampling import Sampling
from genai_serving.engine.loop import Engine
from genai_serving.engine.sequence import Job
from tests.support.logits import TOLERANCE, open_runner, random_tokens, reference_logits
from tests.support.spy import record_steps, wait_until
from tests.support.tiny import ROTARY_SWITCH

pytestmark = pytest.mark.anyio


@pytest.fixture
def runner(safetensors):
    return open_runner(safetensors("phi3-4k"), precision="fp32")


async def answer(engine, job):
    return [token async for step in engine.generate(job) for token in step.tokens]


async def cached_tokens(engine, job):
    return [step async for step in engine.generate(job)][-1].cached_tokens


def sampled(prompt, more, seed):
    return Job(prompt, len(prompt) + more, sampling=Sampling(temperature=0.9, top_p=0.9, seed=seed))


async def test_a_seeded_answer_does_not_depend_on_the_batch(runner):
    jobs = [sampled(random_tokens(length, length), 30, length) for length in (5, 900, 40, 1, 300)]
    alone = [await answer(Engine(runner), job) for job in jobs]
    engine, steps = Engine(runner), record_steps(runner)
    assert await asyncio.gather(*(answer(engine, job) for job in jobs)) == alone
    assert max(map(len, steps)) >= 4
    assert max(sum(len(chunk.tokens) for chunk in step) for step in steps) <= runner.capacity.step_tokens


async def test_sequences_that_outgrow_memory_pause_and_resume_unchanged(safetensors, runner):
    jobs = [sampled(random_tokens(20, seed), 200, seed) for seed in range(5)]
    expected = [await answer(Engine(runner), job) for job in jobs]
    small = open_runner(safetensors("phi3-4k"), precision="fp32", kv_cache_gb=400 * 1024 / 2**30)
    engine, steps = Engine(small), record_steps(small)
    assert await asyncio.gather(*(answer(engine, job) for job in jobs)) == expected
    assert any(len(chunk.tokens) > 40 for step in steps for chunk in step), "nothing was reread"


@pytest.mark.parametrize("kind", ["auto", "genai"])
async def test_crossing_the_rotary_switch_beside_a_short_sequence(safetensors, kind):
    source = safetensors("phi3-128k")
    engine = Engine(open_runner(source, precision="fp32", runner=kind, max_context=4200))
    jobs = [Job(random_tokens(length), length + 6) for length in (ROTARY_SWITCH - 2, 30, ROTARY_SWITCH + 20)]
    for job, tokens in zip(jobs, await asyncio.gather(*(answer(engine, job) for job in jobs)), strict=True):
        whole = job.prompt + tokens
        # A sequence's length chooses the factors for all of its positions.
        short, long = (reference_logits(source, row) for row in (whole[:ROTARY_SWITCH], whole))
        for length, token in enumerate(tokens, len(job.prompt)):
            logits = (long if length > ROTARY_SWITCH else short)[length - 1]
            assert logits[token] >= logits.max() - TOLERANCE


@pytest.mark.parametrize("kind", ["auto", "genai"])
async def test_an_answer_can_fill_the_context(safetensors, kind):
    engine = Engine(open_runner(safetensors("llama"), precision="fp32", runner=kind))
    jobs = [Job(random_tokens(length, length), 256) for length in (250, 100, 255)]
    assert [len(tokens) for tokens in await asyncio.gather(*(answer(engine, job) for job in jobs))] == [
        6,
        156,
        1,
    ]


async def test_a_prefix_is_read_once_and_changes_no_answer(runner):
    prefix = random_tokens(700)
    jobs = [sampled(prefix + random_tokens(20, seed), 10, seed) for seed in range(1, 5)]
    alone = [await answer(Engine(runner), job) for job in jobs]
    engine, steps = Engine(runner), record_steps(runner)
    assert await asyncio.gather(*(answer(engine, job) for job in jobs)) == alone
    assert sum(len(chunk.tokens) for step in steps for chunk in step) < 1000


async def test_a_later_turn_reuses_the_conversation_unless_its_salt_differs(runner):
    engine, prompt = Engine(runner), random_tokens(100)
    later = prompt + await answer(engine, Job(prompt, 110)) + [5, 6]
    assert await cached_tokens(engine, Job(later, 115, cache_salt="another tenant")) == 0
    assert await cached_tokens(engine, Job(later, 115)) == 109


async def test_a_long_prompt_neither_stalls_a_stream_nor_holds_up_a_short_one(runner):
    engine, steps = Engine(runner), record_steps(runner)
    engine.scheduler.pace.observe = lambda *_: None  # it stays at its least, whatever this machine's speed
    async with aclosing(engine.generate(sampled([5], 4000, 0))) as stream:
        await anext(stream)
        long, short = (
            asyncio.create_task(answer(engine, Job(random_tokens(n, n), n + 1))) for n in (2000, 50)
        )
        assert (await asyncio.wait([long, short], return_when=asyncio.FIRST_COMPLETED))[0] == {short}
        await long
    assert max(len(chunk.tokens) for step in steps for chunk in step) == 32
    assert all(step[0].slot == 0 for step in steps)


async def test_drafts_leave_the_sampled_distribution_as_it_was(safetensors):
    source, prompt, draws = safetensors("llama"), random_tokens(4) * 6, 1500
    runner = open_runner(source, precision="fp32", max_batch=1)
    engine, steps = Engine(runner), record_steps(runner)
    # The bias makes the pattern's own tokens likely, so that drafts are both taken and refused.
    bias = dict.fromkeys(prompt, 30.0)
    answers = [
        await answer(engine, Job(prompt, 27, sampling=Sampling(temperature=1, logit_bias=bias, seed=seed)))
        for seed in range(draws)
    ]
    assert sum(step[0].wanted > 1 for step in steps) > draws / 2

    def chances(tokens):
        weights = np.exp(reference_logits(source, prompt + tokens)[-1][list(bias)])
        return dict(zip(bias, weights / weights.sum(), strict=True))

    expected = {(a, b): draws * p * q for a, p in chances([]).items() for b, q in chances([a]).items()}
    seen = Counter(tuple(tokens[:2]) for tokens in answers)
    chi_square = sum((seen[pair] - count) ** 2 / count for pair, count in expected.items())
    assert chi_square < 37.7  # p = 0.001 with 15 degrees of freedom


@pytest.mark.parametrize("temperature", [0, 0.7])
async def test_drafts_save_steps_and_change_no_answer(smol, monkeypatch, temperature):
    runner = open_runner(smol, precision="fp32")
    job = Job(random_tokens(12) * 4, 108, sampling=Sampling(temperature=temperature, seed=1))
    steps = record_steps(runner)
    drafted = await answer(Engine(runner), job)
    assert len(steps) < 40
    monkeypatch.setattr("genai_serving.engine.drafts.Drafter.draft", lambda *_, **__: [])
    assert await answer(Engine(runner), job) == drafted


async def test_end_tokens_wait_for_min_length(runner):
    engine, prompt = Engine(runner), random_tokens(10)
    ends = frozenset(await answer(engine, Job(prompt, 11)))
    assert len(await answer(engine, Job(prompt, 30, end_tokens=ends))) == 1
    assert not ends & set(await answer(engine, Job(prompt, 20, min_length=20, end_tokens=ends)))


async def test_leaving_frees_the_slot(safetensors):
    runner = open_runner(safetensors("phi3-4k"), precision="fp32", max_batch=1)
    engine, steps = Engine(runner), record_steps(runner)
    async with aclosing(engine.generate(sampled([5], 4000, 0))) as progress:
        await anext(progress)
    assert len(await answer(engine, Job([6], 4))) == 3
    assert max(chunk.start for step in steps for chunk in step) < 2000


async def test_failures_reach_their_caller_and_the_engine_goes_on(runner):
    engine = Engine(runner)
    no_such_token, beside_it = Job([10**6], 5), Job([5], 60)
    good, bad = await asyncio.gather(
        answer(engine, beside_it), answer(engine, no_such_token), return_exceptions=True
    )
    assert (str(bad), good) == ("the model failed to run", await answer(engine, beside_it))

    def poisoned(chunks, run=runner.run):
        return [
            rows * np.nan if c.tokens == [13] * 3 else rows
            for c, rows in zip(chunks, run(chunks), strict=True)
        ]

    runner.run = poisoned
    bad, good = await asyncio.gather(
        answer(engine, Job([13] * 3, 9)), answer(engine, Job([14] * 3, 9)), return_exceptions=True
    )
    assert "not finite" in str(bad)
    assert len(good) == 6


async def test_a_dropped_engine_frees_its_model(safetensors):
    runner = open_runner(safetensors("llama"), precision="fp32")
    await answer(Engine(runner), Job([5], 8))
    alive = weakref.ref(runner)
    del runner
    wait_until(lambda: gc.collect() >= 0 and alive() is None)
