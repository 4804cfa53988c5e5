"""Logits from transformers, the oracle, and from our runners."""

import functools
from pathlib import Path

import numpy as np
import torch
import transformers

from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.cache import prepared_folder
from genai_serving.prepare.manifest import Manifest, load_runner
from genai_serving.runners.base import Chunk

# The most by which any fp32 logit may differ. The tiny models' logits have a spread of about 1.2.
TOLERANCE = 2e-3


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, 600, count).tolist()


def rows_of(lengths):
    return [random_tokens(length, seed) for seed, length in enumerate(lengths)]


def open_runner(model, **options):
    settings = ModelSettings(model=str(model), **{"device": "cpu"} | options)
    folder = prepared_folder(settings)
    return load_runner(folder, Manifest.read(folder), settings)


def reference_logits(folder, tokens, **config):
    """Each runner is held to the same rows, so they are computed once for each state of a folder."""
    state = max(file.stat().st_ctime_ns for file in Path(folder).glob("*")) if Path(folder).is_dir() else None
    return _reference_logits(folder, state, tuple(tokens), **config).copy()


@functools.cache
def _reference_logits(folder, _, tokens, **config):
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options, **config)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def run_rows(runner, rows, decoded=3):
    """Each row's logits at every position, with the rows run side by side.

    Rows are read in chunks of differing sizes, and their last tokens one by one. Where there is room,
    idle slots lie between them.
    """
    capacity = runner.capacity
    stride = 2 if capacity.slots >= 2 * len(rows) else 1
    done, results = [0] * len(rows), [[] for _ in rows]
    while active := [i for i, row in enumerate(rows) if done[i] < len(row)]:
        chunks = []
        for i in active:
            size = max(
                1,
                min(capacity.step_tokens // (2 + 3 * i if rows[1:] else 1), len(rows[i]) - decoded - done[i]),
            )
            piece = rows[i][done[i] : done[i] + size]
            chunks.append(Chunk(stride * i, done[i], piece, size, capacity.long_rotary(len(rows[i]))))
            done[i] += size
        for i, logits in zip(active, runner.run(chunks), strict=True):
            results[i].append(logits)
    return [np.concatenate(result) for result in results]


def assert_close(actual, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
