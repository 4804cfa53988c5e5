"""Deciding what to make of a source, from the user's settings and this machine."""

import logging
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from genai_serving.core.checkpoint import has_tokenizer, tokenizer_source
from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, ModelSettings, RunnerChoice
from genai_serving.prepare.export import Export
from genai_serving.prepare.manifest import Manifest
from genai_serving.prepare.projections import projections_by_input
from genai_serving.prepare.source import GENAI_CONFIG
from genai_serving.runners.budget import WORKSPACE
from genai_serving.system import gpu, machine

log = logging.getLogger(__name__)

# int8 must leave memory for this much context, and for the interpreter and its libraries.
_USEFUL_CONTEXT = 4096
_PROCESS = machine.GB // 4


@dataclass(frozen=True)
class Plan:
    device: Device
    # What the builder makes of safetensors; None for an export.
    convert_to: str | None
    int8: Literal["never", "if it passes the gate", "always"]
    runner: RunnerChoice
    # The repo or folder of a tokenizer for safetensors that were saved without one.
    tokenizer: str | None = None


def preferred_device(settings: ModelSettings) -> Device:
    if settings.device == "cuda":
        gpu.require("device 'cuda'")
    if settings.device != "auto":
        return settings.device
    obstacle = gpu.obstacle()
    if obstacle and gpu.free_memory():
        _warn_once(obstacle)
    return "cpu" if obstacle else "cuda"


@cache
def _warn_once(obstacle: str) -> None:
    log.warning("The GPU is not used, since %s", obstacle)


def make_plan(source: Path, settings: ModelSettings, device: Device) -> Plan:
    precision, tokenizer = settings.precision, None
    if (source / GENAI_CONFIG).exists():
        export = Export(source)
        device = _device_for("cuda" if export.made_for_gpu else "cpu", source, settings)
        if precision not in ("auto", "int8", export.precision):
            raise ModelError(
                f"precision {precision} needs safetensors, and {source} is an {export.precision} export"
            )
        convert_to, can_quantise = None, not export.made_for_gpu
        worthwhile = precision == "auto" and can_quantise and _int8_fits(export, settings.memory_gb)
    else:
        tokenizer = None if has_tokenizer(source) else tokenizer_source(source, settings.other_tokenizer)
        unquantised = "fp16" if device == "cuda" else "fp32"
        convert_to = unquantised if precision in ("auto", "int8") else precision
        can_quantise = device == "cpu"
        worthwhile = precision == "auto" and can_quantise

    if precision == "int8" and not can_quantise:
        raise ModelError("precision int8 is for the CPU: use device 'cpu', with safetensors or a CPU export")
    if precision == "int8":
        return Plan(device, convert_to, "always", settings.runner, tokenizer)
    # The genai runner is chosen to get onnxruntime-genai's own behaviour, so its weights stay as they are.
    gated = worthwhile and settings.runner == "auto"
    return Plan(device, convert_to, "if it passes the gate" if gated else "never", settings.runner, tokenizer)


def check_prepared(folder: Path, settings: ModelSettings) -> Manifest:
    """A prepared folder is served as it is, so settings that would change it are refused."""
    manifest = Manifest.read(folder)
    for name in ("precision", "device", "runner"):
        asked, actual = getattr(settings, name), getattr(manifest, name)
        if asked not in ("auto", actual):
            raise ModelError(
                f"{folder} was prepared with {name} {actual}, not {asked}: prepare its source again"
            )
    if manifest.device == "cuda":
        gpu.require(str(folder))
    return manifest


def _device_for(made_for: Device, source: Path, settings: ModelSettings) -> Device:
    if settings.device == "cpu":
        return "cpu"
    if made_for == "cuda":
        gpu.require(f"the GPU export {source}")
    elif settings.device == "cuda":
        raise ModelError(f"{source} is a CPU export: for device 'cuda', use a CUDA export or safetensors")
    return made_for


def _int8_fits(export: Export, memory_gb: float | None) -> bool:
    """int4 weights grow when requantised, which must not crowd out the KV cache."""
    if export.precision != "int4":
        return True
    groups, model = projections_by_input(export.model.graph).values(), export.architecture
    weights = sum(projection.inputs * projection.outputs for group in groups for projection in group)
    needed = weights + min(model.context, _USEFUL_CONTEXT) * model.kv_bytes_per_token + WORKSPACE + _PROCESS
    memory = memory_gb * machine.GB if memory_gb else machine.memory_limit()
    if needed > memory:
        log.info(
            "Keeping int4: the faster int8 needs a memory limit of %d GB", math.ceil(needed / machine.GB)
        )
    return needed <= memory
