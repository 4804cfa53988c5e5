"""The built-in samples, and how far a prepared model's logits on them lie from its source's."""

import logging
from pathlib import Path

import numpy as np

from genai_serving.core.requests import Chat
from genai_serving.core.settings import Resources
from genai_serving.runners.architecture import CacheShape
from genai_serving.runners.base import Chunk, Logits, Runner
from genai_serving.text.chat import ChatFormat, load_tokenizer

log = logging.getLogger(__name__)

# By a weight's bits, the mean KL divergence that `auto` allows, in nats per token.
GATES = {6: 0.03, 8: 0.05}

CHUNK_TOKENS = 96
_SAMPLE_TOKENS = 512
_SAMPLES = Path(__file__).with_name("samples")


def quality_tokens(folder: Path, model: CacheShape) -> list[int]:
    return _encoded([_SAMPLES / "quality.txt"], folder, model)[0]


def calibration_tokens(folder: Path, model: CacheShape) -> list[list[int]]:
    return _encoded(sorted(_SAMPLES.glob("calibration/*.txt")), folder, model)


def resources_for(tokens: int) -> Resources:
    return Resources(max_batch=2, max_context=tokens + 1)


def logits_of(runner: Runner, tokens: list[int], chunk_tokens: int = CHUNK_TOKENS) -> Logits:
    """At every position. Where there is room, a shorter row runs beside the sample, as in service."""
    slot, rows = runner.capacity.slots - 1, []
    for step, start in enumerate(range(0, len(tokens), chunk_tokens)):
        piece = tokens[start : start + chunk_tokens]
        neighbours = [Chunk(0, step, piece[-1:], 1)] if slot else []
        rows.append(runner.run([Chunk(slot, start, piece, len(piece)), *neighbours])[0])
        if len(rows[-1]) < len(piece):  # the graph gives only its last position's
            return logits_of(runner, tokens, chunk_tokens=1)
    return np.concatenate(rows)


def divergence(reference: Logits, logits: Logits) -> float:
    """Mean KL divergence of `logits` from `reference`, in nats per token."""
    each = (
        np.exp(expected) @ (expected - actual)
        for expected, actual in zip(map(_log_softmax, reference), map(_log_softmax, logits), strict=True)
    )
    return abs(float(np.mean(list(each))))


def passes_gate(bits: int, difference: float, original: str) -> bool:
    """It also logs the verdict. `difference` is the divergence from `original`."""
    passed = difference <= GATES[bits]
    verdict = "within" if passed else "above"
    log.info("int%d has KL %.4f from %s, %s the gate of %s", bits, difference, original, verdict, GATES[bits])
    return passed


def _encoded(files: list[Path], folder: Path, model: CacheShape) -> list[list[int]]:
    chat = ChatFormat(load_tokenizer(folder))
    length = min(_SAMPLE_TOKENS, model.context - 1, model.rotary_switch or model.context)
    turns = ({"role": "user", "content": file.read_text(encoding="utf-8")} for file in files)
    return [chat.encode(Chat([turn])).tokens[:length] for turn in turns]


def _log_softmax(row: Logits) -> Logits:
    shifted = row - row.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
