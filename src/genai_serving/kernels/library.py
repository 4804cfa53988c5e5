"""The compiled kernels: found in the image or the cache, or else compiled, and loaded without Numba."""

import ctypes
import logging
import os
import platform
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

from genai_serving.core.errors import ModelError, last_line
from genai_serving.kernels.targets import PLAIN, TARGETS, Target
from genai_serving.system.logs import stage
from genai_serving.system.store import bundle_folder, cached_folder, digest, fill_once

log = logging.getLogger(__name__)

# A call of this type lets go of the GIL.
_Role = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Library:
    def __init__(self, code: bytes) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = cache(self._engine.get_function_address)
        self.lead, self.assist = _Role(self.address("lead")), _Role(self.address("assist"))


@cache
def load_library(target: Target) -> Library:
    return Library(compiled_code(target))


def compiled_code(target: Target) -> bytes:
    name = _name(target)
    if (bundled := bundle_folder(name)).is_dir():
        return _read(bundled)
    try:
        return _read(cached_folder("kernels", name, partial(_write, partial(_compile, target)), _read))
    except ModelError as obstacle:
        log.warning("The kernels are compiled at every start: %s", obstacle)
        return _compile(target)


def bundle_kernels() -> list[Path]:
    """For every target, since an image may run on another CPU than it was built on."""
    targets = TARGETS.values() if platform.machine() == "x86_64" else [PLAIN]
    for target in targets:
        fill_once(bundle_folder(_name(target)), partial(_write, partial(compiled_code, target)), Path.exists)
    return [bundle_folder(_name(target)) for target in targets]


class Struct:
    """A named tuple as kernels read it: eight bytes for each number, and for each array's address."""

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self._fields = fields  # which keeps the arrays where they are
        self._words = np.array(list(_words(fields)), np.int64)
        self.address = self._words.ctypes.data


def _words(fields: tuple[Any, ...]) -> Iterator[int]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _words(field)
        elif isinstance(field, np.ndarray):
            yield field.ctypes.data
        else:
            yield np.float64(field).view(np.int64).item() if isinstance(field, float) else field


def _name(target: Target) -> str:
    sources = [zlib.crc32(file.read_bytes()) for file in sorted(Path(__file__).parent.rglob("*.py"))]
    versions = [metadata.version(library) for library in ("numba", "llvmlite")]
    return f"{target.name}-{digest(binding.get_process_triple(), versions, sources)}"


def _write(code: Callable[[], bytes], folder: Path) -> None:
    (folder / "kernels.o.zlib").write_bytes(zlib.compress(code()))


def _read(folder: Path) -> bytes:
    """zlib's checksum keeps damaged code from running."""
    try:
        return zlib.decompress((folder / "kernels.o.zlib").read_bytes())
    except (OSError, zlib.error) as error:
        raise ModelError(f"{folder} is damaged") from error


@cache
def _compile(target: Target) -> bytes:
    """In a process of its own, which keeps Numba and its memory out of the server."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # The compiler optimises once, when all is linked.
    environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": target.llvm_features, "NUMBA_OPT": "0"}
    with stage(f"Compiling the kernels for {target.name}"):
        command = [sys.executable, "-P", "-m", f"{__package__}.compiler"]
        compiler = subprocess.run(command, env=environment, capture_output=True, check=False)
    if compiler.returncode:
        raise RuntimeError(f"the kernels do not compile: {last_line(compiler.stderr.decode())}")
    return compiler.stdout
