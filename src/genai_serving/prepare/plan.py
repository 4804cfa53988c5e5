"""Deciding what to make of a source, from the user's settings and this machine."""

import logging
from dataclasses import dataclass
from pathlib import Path

from genai_serving.core.checkpoint import has_tokenizer, tokenizer_source
from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, ModelSettings, RunnerChoice
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.onnx.projections import projections_by_input
from genai_serving.prepare.source import GENAI_CONFIG, may_be_native
from genai_serving.runners.architecture import PAGED
from genai_serving.runners.budget import WORKSPACE
from genai_serving.system import gpu, machine

log = logging.getLogger(__name__)

# Requantised weights must leave memory for this much context, and for the interpreter and its libraries.
_USEFUL_CONTEXT = 4096
_PROCESS = machine.GB // 4
_WIDTHS = {"auto": (6, 8), "int6": (6,), "int8": (8,)}


@dataclass(frozen=True)
class Plan:
    device: Device
    runner: RunnerChoice
    # The bits that the native runner's weights may have. With none, the model is for ONNX Runtime.
    widths: tuple[int, ...]
    # Whether integer weights must pass the quality gate.
    gated: bool
    # For ONNX Runtime: what the builder makes of safetensors (None for an export), and whether to try int8.
    convert_to: str | None
    int8: bool
    # The repo or folder of a tokenizer for safetensors that were saved without one.
    tokenizer: str | None


def make_plan(source: Path, settings: ModelSettings, device: Device) -> Plan:
    precision, export = settings.precision, Export(source) if (source / GENAI_CONFIG).exists() else None
    if export:
        device = _device_for("cuda" if export.made_for_gpu else "cpu", source, settings)
        if precision not in (*_WIDTHS, export.precision):
            raise ModelError(
                f"precision {precision} needs safetensors, and {source} is an {export.precision} export"
            )
        convert_to, tokenizer, is_for_cpu = None, None, not export.made_for_gpu
    else:
        tokenizer = None if has_tokenizer(source) else tokenizer_source(source, settings.other_tokenizer)
        convert_to = precision if precision not in _WIDTHS else "fp16" if device == "cuda" else "fp32"
        is_for_cpu = device == "cpu"

    runner = "native" if precision == "int6" and settings.runner == "auto" else settings.runner
    if not is_for_cpu and (precision in ("int6", "int8") or runner == "native"):
        asked = "runner native" if precision == "auto" else f"precision {precision}"
        raise ModelError(f"{asked} is for the CPU: use device 'cpu', with safetensors or a CPU export")
    if precision not in _WIDTHS if runner == "native" else precision == "int6":
        raise ModelError(f"precision {precision} does not go with runner {runner}")

    widths = _WIDTHS[precision] if is_for_cpu and may_be_native(settings) else ()
    # The genai runner is chosen to get onnxruntime-genai's own behaviour, so its weights stay as they are.
    int8 = precision == "int8" or (precision == "auto" and is_for_cpu and runner != "genai")
    if precision == "auto" and runner != "native" and int8 and export and export.precision == "int4":
        widths, int8 = _what_fits(export, widths, settings.memory_gb)
    return Plan(device, runner, widths, precision == "auto", convert_to, int8, tokenizer)


def _device_for(made_for: Device, source: Path, settings: ModelSettings) -> Device:
    if settings.device == "cpu":
        return "cpu"
    if made_for == "cuda":
        gpu.require(f"the GPU export {source}")
    elif settings.device == "cuda":
        raise ModelError(f"{source} is a CPU export: for device 'cuda', use a CUDA export or safetensors")
    return made_for


def _what_fits(
    export: Export, widths: tuple[int, ...], memory_gb: float | None
) -> tuple[tuple[int, ...], bool]:
    """Which native widths leave room for the KV cache, and whether an int8 graph does."""
    groups, model = projections_by_input(export.model.graph).values(), export.architecture
    weights = sum(projection.inputs * projection.outputs for group in groups for projection in group)
    native, graph = (
        min(model.context, _USEFUL_CONTEXT) * shape.kv_bytes_per_token
        for shape in (model.model_copy(update={"dtype": PAGED}), model)
    )
    memory = memory_gb * machine.GB if memory_gb else machine.memory_limit()
    room = memory - WORKSPACE - _PROCESS
    fitting, int8 = (
        tuple(bits for bits in widths if weights * bits / 8 + native <= room),
        weights + graph <= room,
    )
    if not (fitting or int8):
        log.info("Keeping int4: the faster, wider weights need more memory than %.1f GB", memory / machine.GB)
    return fitting, int8
