"""Whether models can run on an NVIDIA GPU here, and how much of its memory is free."""

import os
import shutil
import subprocess

import onnxruntime

from genai_serving.core.errors import ModelError

PROVIDER = "CUDAExecutionProvider"
INSTALL = "pip uninstall -y onnxruntime onnxruntime-genai && pip install 'onnxruntime-genai-cuda==0.18.*'"


def free_memory() -> int:
    """Free bytes on the first visible GPU; 0 without one."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not first or not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    mebibytes = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 0


def obstacle() -> str | None:
    if not free_memory():
        return "nvidia-smi finds no GPU"
    if PROVIDER not in onnxruntime.get_available_providers():
        return "the CPU builds of ONNX Runtime are installed"
    onnxruntime.preload_dlls()  # CUDA and cuDNN may have come as wheels, which the loader does not search
    return None


def require(needed_by: str) -> None:
    if reason := obstacle():
        raise ModelError(f"{needed_by} needs CUDA, but {reason}. On a machine with a GPU, run: {INSTALL}")
