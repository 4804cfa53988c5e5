"""Whether models can run on an NVIDIA GPU here, and how much of its memory is free."""

import os
import re
import shlex
import shutil
import subprocess

import onnxruntime

from genai_serving.core.errors import ModelError

PROVIDER = "CUDAExecutionProvider"
# By the CPU wheel that each replaces. The newest CUDA builds can be older than those.
WHEELS = {"onnxruntime-genai": "onnxruntime-genai-cuda==0.18.*", "onnxruntime": "onnxruntime-gpu==1.32.*"}
INSTALL = f"pip uninstall -y {shlex.join(WHEELS)} && pip install {shlex.join(WHEELS.values())}"
# Those wheels are built for CUDA 13, with kernels for these cards and no PTX for others.
_LEAST_DRIVER = 580
_CAPABILITIES = ("7.5", "8.0", "8.6", "8.9", "9.0", "12.0")


def free_memory() -> int:
    """Free bytes on the first visible GPU; 0 without one."""
    mebibytes = _query("memory.free")
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 0


def obstacle() -> str | None:
    """Why models cannot run on a GPU here, and what to do about it."""
    if not free_memory():
        return f"nvidia-smi finds no GPU. On a machine with one, run: {INSTALL}"
    if (driver := _query("driver_version").partition(".")[0]).isdigit() and int(driver) < _LEAST_DRIVER:
        return (
            f"the NVIDIA driver is {driver}, and ONNX Runtime's CUDA 13 wheels need {_LEAST_DRIVER} or later"
        )
    if re.fullmatch(r"\d+\.\d", capability := _query("compute_cap")) and capability not in _CAPABILITIES:
        return (
            f"the {_query('name')} has compute capability {capability}, and ONNX Runtime's wheels have "
            f"kernels only for {', '.join(_CAPABILITIES)}"
        )
    if PROVIDER not in onnxruntime.get_available_providers():
        return f"the CPU builds of ONNX Runtime are installed. Run: {INSTALL}"
    onnxruntime.preload_dlls()  # CUDA and cuDNN may have come as wheels, which the loader does not search
    return None


def require(needed_by: str) -> None:
    if reason := obstacle():
        raise ModelError(f"{needed_by} needs CUDA, but {reason}")


def _query(field: str) -> str:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not first or not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", f"--id={first}", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
