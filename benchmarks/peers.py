"""The other servers, on loopback. llama.cpp and OpenVINO GenAI are set up once, in a folder of their own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from genai_serving.system import machine

LLAMA = "llama_cpp_python-0.3.38"
_PACKAGES = [
    *("openvino-genai==2026.4.*", "optimum-intel[openvino]==2.4.*", "sentencepiece"),
    *("starlette", "uvicorn", "cmake", "ninja", "scikit-build-core"),
]
_CMAKE = [
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
]
_VLLM = ["-m", "vllm.entrypoints.openai.api_server", "--dtype", "bfloat16", "--host", "127.0.0.1"]
_VLLM_VARIABLES = [
    "VLLM_NO_USAGE_STATS=1",
    "VLLM_HOST_IP=127.0.0.1",
    "GLOO_SOCKET_IFNAME=lo",
    "VLLM_CPU_KVCACHE_SPACE=2",
]


class Peers:
    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._bin, self._llama = (
            folder,
            folder / "venv/bin",
            folder / LLAMA / "vendor/llama.cpp",
        )
        self._threads = machine.usable_cores()

    def commands(self, model: Path, name: str, ik: Path | None = None, vllm: Path | None = None):
        """For each peer, a function from a port to the command that serves the safetensors in `model`.

        `ik` is ik_llama.cpp's `llama-server`, and `vllm` is a Python that has vLLM's CPU build.
        """
        self._once("installed", self._install)
        self._once("built", self._build)
        self._once(f"{name}-converted", lambda: self._convert(model, name))
        gguf = ["-m", self._folder / f"{name}-q4_0.gguf", "-t", self._threads, "--host", "127.0.0.1"]
        llama = [self._llama / "build/bin/llama-server", *gguf, "-np", 16, "-c", 40960]
        openvino = [
            self._bin / "python",
            Path(__file__).with_name("openvino_server.py"),
            self._folder / f"{name}-ov",
        ]
        commands = {
            "llama.cpp Q4_0": lambda port: [*llama, "--port", port],
            "with n-grams": lambda port: [*llama, "--port", port, "--spec-type", "ngram-simple"],
            "OpenVINO int8": lambda port: [*openvino, port, self._threads],
        }
        if ik:  # with one slot, since it is far slower with more
            options = ["-rtr", "--cache-ram", 0, "-c", 4096]
            commands["ik_llama.cpp Q4_0"] = lambda port: [ik, *gguf, *options, "--port", port]
        if vllm:
            cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self._threads]))
            start = ["env", *_VLLM_VARIABLES, f"VLLM_CPU_OMP_THREADS_BIND={cores}", vllm, *_VLLM]
            commands["vLLM bf16"] = lambda port: [*start, "--model", model, "--port", port]
        return commands

    def _install(self):
        # OpenVINO's tools send telemetry unless this file says no.
        (consent := Path.home() / "intel/openvino_telemetry").parent.mkdir(exist_ok=True)
        consent.write_text("0")
        self._run(sys.executable, "-m", "venv", "venv")
        self._run(sys.executable, "-m", "uv", "pip", "install", "--python", "venv", *_PACKAGES)

    def _build(self):
        """From source, since a generic binary is unfairly slow."""
        source = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", LLAMA.replace("-", "==")]
        self._run(self._bin / "pip", "download", *source)
        self._run("tar", "xf", f"{LLAMA}.tar.gz")
        self._run(self._bin / "cmake", "-S", self._llama, "-B", self._llama / "build", *_CMAKE)
        targets = ["--target", "llama-server", "llama-quantize"]
        self._run(self._bin / "cmake", "--build", self._llama / "build", "-j", self._threads, *targets)

    def _convert(self, model, name):
        self._run(
            self._bin / "python", self._llama / "convert_hf_to_gguf.py", model, "--outfile", "wide.gguf"
        )
        self._run(self._llama / "build/bin/llama-quantize", "wide.gguf", f"{name}-q4_0.gguf", "Q4_0")
        (self._folder / "wide.gguf").unlink()
        options = ["--task", "text-generation-with-past", "--weight-format", "int8"]
        self._run(self._bin / "optimum-cli", "export", "openvino", "-m", model, *options, f"{name}-ov")

    def _once(self, name, step):
        if not (done := self._folder / f".{name}").exists():
            step()
            done.touch()

    def _run(self, *command):
        subprocess.run(list(map(str, command)), cwd=self._folder, stdout=sys.stderr, check=True)


@contextmanager
def running(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command(port))), **quiet) as server:
        try:
            while not _answers(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None, f"{server.args} has stopped"
                time.sleep(0.5)
            yield url
        finally:
            for child in psutil.Process(server.pid).children(recursive=True):
                child.kill()
            server.kill()


def _answers(url):
    try:
        return httpx.get(f"{url}/v1/models").is_success
    except httpx.TransportError:
        return False
