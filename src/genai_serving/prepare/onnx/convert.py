"""Safetensors to GenAI exports, with transformers' own results to check them against."""

import json
import subprocess
import sys
from pathlib import Path

from genai_serving.core.errors import ModelError, last_line
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.onnx.reference import Reference
from genai_serving.prepare.plan import Plan
from genai_serving.system import extras


class ConversionError(ModelError):
    def __init__(self, source: Path, reason: str) -> None:
        super().__init__(
            f"cannot convert {source}: {reason.rstrip('.')}. "
            "To serve it on torch, give its task, such as text-generation"
        )


def convert(source: Path, plans: dict[Path, Plan], scratch: Path) -> tuple[list[Export], Reference]:
    """An export in each folder, by its plan. The plans differ only in precision and device."""
    extras.require("torch", "converting safetensors")
    tokenizer = next(iter(plans.values())).tokenizer or str(source.absolute())
    wanted = [(str(folder.absolute()), plan.convert_to, plan.device) for folder, plan in plans.items()]
    _run_converter(source, [str(source.absolute()), tokenizer, wanted], scratch)

    exports, reference = list(map(Export, plans)), Reference(scratch / "reference.npz")
    for export in exports:
        if not reference.install_rotary_tables(export.model.graph):
            raise ConversionError(source, "the builder's graph has no place for its rotary scaling")
        export.repair(scratch / "staged")
    return exports, reference


def _run_converter(source: Path, arguments: list[object], scratch: Path) -> None:
    """In a process of its own, which keeps torch, its memory and its noise out of the server."""
    converter = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.converter"],
        input=json.dumps(arguments),
        cwd=scratch,
        capture_output=True,
        text=True,
        check=False,
    )
    if converter.returncode < 0:
        raise ModelError(
            f"converting {source} was killed by signal {-converter.returncode}: is memory short?"
        )
    if converter.returncode and last_line(converter.stderr).startswith("OSError"):
        raise ModelError(f"cannot convert {source}: {last_line(converter.stderr)}")
    if converter.returncode:
        raise ConversionError(source, last_line(converter.stderr))
