import numpy as np
import pytest
import torch
import transformers

from genai_serving.core.sampling import Sampling
from genai_serving.engine.sampling import Sampler

LOGITS = np.random.default_rng(0).normal(0, 3, 700).astype(np.float32)
HISTORY = [int(LOGITS.argmax()), int(LOGITS.argmax()), 3, 4]


@pytest.mark.parametrize(
    "options",
    [
        Sampling(temperature=1.0, seed=0),
        Sampling(temperature=0.6, seed=1),
        Sampling(temperature=1.3, top_k=5, seed=2),
        Sampling(temperature=1.0, top_p=0.7, seed=3),
        Sampling(temperature=2.0, top_k=20, top_p=0.6, repetition_penalty=1.5, seed=-4),
        Sampling(temperature=1.5, min_p=0.1, no_repeat_ngram_size=1, seed=5),
    ],
)
def test_the_distribution_is_that_of_transformers(options):
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(float(options.repetition_penalty)),
            transformers.NoRepeatNGramLogitsProcessor(options.no_repeat_ngram_size or 99),
            transformers.TemperatureLogitsWarper(options.temperature),
            transformers.TopKLogitsWarper(options.top_k or len(LOGITS)),
            transformers.TopPLogitsWarper(options.top_p),
            transformers.MinPLogitsWarper(options.min_p),
        ]
    )
    expected = processors(torch.tensor([HISTORY]), torch.tensor(LOGITS[None])).softmax(-1)[0].numpy()
    sampler, draws = Sampler(options), 10_000
    counts = np.bincount(
        [sampler.choose(LOGITS.copy(), HISTORY) for _ in range(draws)], minlength=len(LOGITS)
    )
    assert not counts[expected == 0].any()
    assert (np.abs(counts - draws * expected) < 4.5 * np.sqrt(draws * expected) + 2).all()


def test_a_long_tail_of_unlikely_tokens_gets_its_share():
    logits, draws = np.log(np.float32([1, *[0.0009] * 499, *[0.0003] * 499, 0.002])), 10_000
    logits[5], sampler = -np.inf, Sampler(Sampling(seed=0))
    counts = np.bincount([sampler.choose(logits.copy(), []) for _ in range(draws)], minlength=len(logits))
    expected = np.add.reduceat(draws * np.exp(logits) / np.exp(logits).sum(), parts := [0, 1, 500, 999])
    assert (np.abs(np.add.reduceat(counts, parts) - expected) < 4 * np.sqrt(expected)).all()
    assert counts[5] == 0


@pytest.mark.parametrize(
    "options",
    [
        Sampling(temperature=0),
        Sampling(temperature=1e-30),
        Sampling(temperature=1, top_k=1),
        Sampling(temperature=1, top_p=0),
    ],
)
def test_the_limits_of_sampling_are_greedy(options):
    assert Sampler(options).choose(LOGITS.copy(), []) == LOGITS.argmax()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (Sampling(temperature=0, frequency_penalty=0.4), [0, 0, 0, 1, 0, 1]),
        (Sampling(temperature=0, presence_penalty=1.5), [0, 1, 0, 0, 0, 0]),
        (Sampling(temperature=0, no_repeat_ngram_size=2), [0, 0, 1, 0, 2, 0]),
    ],
)
def test_penalties_follow_the_answer(options, expected):
    sampler, answer = Sampler(options), []
    for _ in expected:
        answer.append(sampler.choose(np.array([1, 0, -5], np.float32), answer))
    assert answer == expected
