"""Running the built-in samples through a graph, to calibrate it and to compare it with the original."""

from importlib import resources
from pathlib import Path

import numpy as np
import onnx_ir as ir

from genai_serving.core.requests import Chat
from genai_serving.core.settings import Device, Resources
from genai_serving.prepare.export import Export
from genai_serving.prepare.projections import Floats, projections_by_input
from genai_serving.prepare.quantise import channel_energy
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.base import Chunk, Logits, Runner
from genai_serving.runners.genai import GenaiRunner
from genai_serving.text.chat import ChatFormat, load_tokenizer

_SAMPLE_TOKENS = 512
_CHUNK_TOKENS = 96


def sample_tokens(name: str, folder: Path, model: Architecture) -> list[int]:
    text = (resources.files(__package__) / "samples" / f"{name}.txt").read_text(encoding="utf-8")
    tokens = ChatFormat(load_tokenizer(folder)).encode(Chat([{"role": "user", "content": text}])).tokens
    return tokens[: min(_SAMPLE_TOKENS, model.context - 1, model.rotary_switch or model.context)]


def resources_for(tokens: int) -> Resources:
    return Resources(max_batch=2, max_context=tokens + 1)


def logits_of(runner: Runner, tokens: list[int], chunk_tokens: int = _CHUNK_TOKENS) -> Logits:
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
    expected, actual = _log_softmax(reference), _log_softmax(logits)
    return float(np.abs((np.exp(expected) * (expected - actual)).sum(axis=1).mean()))


def calibrate(export: Export, device: Device) -> dict[str, Floats]:
    """The `channel_energy` of every projection's input."""
    model = export.load_graph()
    taps = list(projections_by_input(model.graph))
    model.graph.outputs.extend(taps)
    for tap in taps:
        tap.dtype = ir.DataType.FLOAT
    tapped = export.architecture.model_copy(update={"graph": "tapped.onnx"})
    ir.save(model, export.folder / tapped.graph)

    tokens = sample_tokens("calibration", export.folder, tapped)
    runner = GenaiRunner(export.folder, tapped, device, resources_for(len(tokens)))
    (export.folder / tapped.graph).unlink()
    energy: dict[str, Floats] = {}
    for start in range(0, len(tokens), _CHUNK_TOKENS):
        piece = tokens[start : start + _CHUNK_TOKENS]
        runner.run([Chunk(0, start, piece, 1)])
        for name in (str(tap.name) for tap in taps):
            rows = runner.output(name)
            share = channel_energy(rows.reshape(-1, rows.shape[-1])) * (len(piece) / len(tokens))
            energy[name] = energy.get(name, 0) + share
    return energy


def _log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
