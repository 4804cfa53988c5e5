"""From a source to a native decoder: read, quantise, and choose the widths that pass the gate."""

import logging
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from genai_serving.kernels.bounds import LARGEST_HEAD, WIDEST_ROW
from genai_serving.kernels.layout import LANES, ROTATION
from genai_serving.prepare.manifest import Manifest
from genai_serving.prepare.measure import (
    GATES,
    calibration_tokens,
    divergence,
    logits_of,
    passes_gate,
    quality_tokens,
    resources_for,
)
from genai_serving.prepare.native.checkpoint import CheckpointReader
from genai_serving.prepare.native.exported import ExportReader
from genai_serving.prepare.native.weights import NotNativeError, Reader
from genai_serving.prepare.native.writer import Draft, Widths
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.plan import Plan
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.native.decoder import HEAD, Decoder
from genai_serving.runners.native.runner import NativeRunner
from genai_serving.runners.native.storage import DESCRIPTION
from genai_serving.system.logs import stage

log = logging.getLogger(__name__)

# How far an export's own logits may lie from those of what was read. Its int4 kernel rounds activations.
_READING_TOLERANCE = {"fp32": 0.001, "int4": 0.03}
# Ranking the groups of matrices takes a pass for each, so it reads only this much of the sample.
_RANKING_TOKENS = 128
_PASS_TOKENS = 256

# The divergence of a choice of widths, on as many of the sample's tokens as are asked for, or on all.
Measure = Callable[[Widths, int | None], float]


class BeyondGateError(NotNativeError):
    """No integer weights are near enough to the source's."""


def build_native(source: Path, plan: Plan, origin: str, folder: Path) -> Manifest:
    """If it raises `NotNativeError`, the folder is still empty."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        (texts := scratch / "texts").mkdir()
        export = None if plan.convert_to else Export(source).repaired_copy(scratch / "export")
        reader: Reader
        if export:
            export.copy_texts(texts)
            sample = quality_tokens(texts, export.architecture)
            # First, since ONNX Runtime says what is wrong with a damaged file.
            own_logits = export.logits(sample)
            reader = ExportReader(export)
        else:
            reader = CheckpointReader(source, plan.tokenizer, texts)
            sample = quality_tokens(texts, reader.decoder.cache_shape)
        decoder, shape = reader.decoder, reader.decoder.cache_shape
        _check_sizes(decoder)

        draft = Draft(reader, plan.widths, calibration_tokens(texts, shape), sample, scratch / "draft")
        if export:
            difference = divergence(own_logits, draft.logits)
            if not difference <= _READING_TOLERANCE.get(export.precision, 0):
                raise NotNativeError(f"its graph does more than was read from it (KL {difference:.3f})")

        def measure(widths: Widths, tokens: int | None) -> float:
            runner = NativeRunner(decoder, draft.arrays(widths), resources_for(len(sample)))
            return divergence(draft.logits[:tokens], logits_of(runner, sample[:tokens], _PASS_TOKENS))

        with stage("Comparing it with the source's weights"):
            widths, difference = _choose(draft, plan, measure)
        draft.save(widths, folder)
        shutil.copytree(texts, folder, dirs_exist_ok=True)
    return Manifest(
        origin=origin,
        architecture=Architecture(
            **dict(shape), graph=DESCRIPTION, vocab_size=decoder.vocab_size, end_tokens=reader.end_tokens
        ),
        device="cpu",
        precision=_precision(widths),
        divergence=difference,
        runner="native",
        runner_reason=f"its logits are at KL {difference:.4f} from the source's",
    )


def _check_sizes(decoder: Decoder) -> None:
    for width in (decoder.hidden, decoder.inner, decoder.heads * decoder.head_size):
        if width % ROTATION or width > WIDEST_ROW:
            raise NotNativeError(f"it has a width of {width}, and the kernels take multiples of {ROTATION}")
    if decoder.head_size % LANES or decoder.head_size > LARGEST_HEAD or decoder.heads % decoder.kv_heads:
        raise NotNativeError(
            f"it has heads of {decoder.head_size}, and the kernels take multiples of {LANES}"
        )


def _choose(draft: Draft, plan: Plan, measure: Measure) -> tuple[Widths, float]:
    """The narrowest that pass: all at six bits, a mix that passes the same gate, or all at eight."""
    found = {}
    for bits in plan.widths:
        found[bits] = difference = measure(dict.fromkeys(draft.sizes, bits), None)
        passed = passes_gate(bits, difference, "the source")
        if bits == 8 and found.get(6) and difference <= GATES[6]:
            return _mix(draft, measure)
        if passed or not plan.gated:
            return dict.fromkeys(draft.sizes, bits), difference
    raise BeyondGateError(f"int{plan.widths[-1]} is above the quality gate")


def _mix(draft: Draft, measure: Measure) -> tuple[Widths, float]:
    """Widens each kind of matrix in each half of the layers, in the order of what it gains for its size."""
    groups = defaultdict(list)
    for name in draft.sizes:
        layer, _, kind = name.partition(".")
        groups[kind, name != HEAD and 2 * int(layer) >= len(draft.decoder.layers)].append(name)
    widths = dict.fromkeys(draft.sizes, 6)
    at_six = measure(widths, _RANKING_TOKENS)

    def gain(names: list[str]) -> float:
        wider = measure(widths | dict.fromkeys(names, 8), _RANKING_TOKENS)
        return (at_six - wider) / sum(draft.sizes[name] for name in names)

    for names in sorted(groups.values(), key=gain, reverse=True):
        widths |= dict.fromkeys(names, 8)
        if (difference := measure(widths, None)) <= GATES[6]:
            break
    wide = sum(size for name, size in draft.sizes.items() if widths[name] == 8) / sum(draft.sizes.values())
    log.info("With %.0f%% of the weights in int8, it has KL %.4f", 100 * wide, difference)
    return widths, difference


def _precision(widths: Widths) -> str:
    return "+".join(f"int{bits}" for bits in sorted(set(widths.values())))
