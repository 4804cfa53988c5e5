"""Safetensors to a GenAI export, by onnxruntime-genai's builder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from genai_serving import extras
from genai_serving.errors import ModelError, last_line
from genai_serving.settings import Device

_BUILDER = "onnxruntime_genai.models.builder"
_OPTIONS = ["--extra_options", "hf_token=false", "hf_remote=false", "windowed_kv_cache=false"]


def convert(source: Path, out: Path, precision: str, device: Device) -> None:
    """In a process of its own, which keeps torch, its memory and its noise out of the server."""
    extras.require("torch", "converting safetensors")
    paths = ["-i", str(source.absolute()), "-o", str(out.absolute()), "-c", "cache"]
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        builder = subprocess.run(
            [sys.executable, "-m", _BUILDER, *paths, "-p", precision, "-e", device, *_OPTIONS],
            cwd=scratch,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if builder.returncode < 0:
        raise ModelError(f"converting {source} was killed by signal {-builder.returncode}: is memory short?")
    if builder.returncode and last_line(builder.stderr).startswith("OSError"):
        raise ModelError(f"cannot convert {source}: {last_line(builder.stderr)}")
    if builder.returncode:
        raise ModelError(
            f"cannot convert {source}: {last_line(builder.stderr).rstrip('.')}. "
            "To serve it on torch, give its task"
        )
