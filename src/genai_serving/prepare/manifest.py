"""The record that makes a folder a prepared model."""

import json
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, Resources
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.base import Runner
from genai_serving.runners.genai import GenaiRunner
from genai_serving.runners.native.runner import NativeRunner
from genai_serving.runners.native.storage import open_decoder

MANIFEST = "genai_serving.json"
FORMAT = 2
# Part of every cached folder's name. Raise it when what earlier releases have cached is wrong or incomplete.
RECIPE = 3


class Manifest(BaseModel):
    format: int = FORMAT
    # A digest of the source's files and of what was to be made of them.
    origin: str
    architecture: Architecture
    device: Device
    precision: str
    # Mean KL divergence from the source's weights, in nats per token; None if they are unchanged.
    divergence: float | None = None
    runner: Literal["native", "batched", "genai"]
    runner_reason: str
    file_sizes: dict[str, int] = {}
    # CRC-32s. They are optional.
    checksums: dict[str, int] = {}

    def write(self, folder: Path) -> None:
        files = filter(Path.is_file, sorted(folder.rglob("*")))
        self.file_sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
        self.checksums = {name: _checksum(folder / name) for name in self.file_sizes}
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            record = json.loads((folder / MANIFEST).read_bytes())
            if record["format"] > FORMAT:
                raise ModelError(f"{folder} has format {record['format']}: upgrade genai-serving to open it")
            manifest = cls.model_validate(record)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder} is damaged: {MANIFEST} cannot be read") from error
        for name, size in manifest.file_sizes.items():
            if not _is_intact(folder / name, size, manifest.checksums.get(name)):
                raise ModelError(f"{folder} is damaged: {name} is missing or has changed")
        return manifest


def load_runner(folder: Path, manifest: Manifest, resources: Resources) -> Runner:
    if manifest.runner == "native":
        return NativeRunner(*open_decoder(folder), resources)
    from genai_serving.runners.onnx.batched import BatchedRunner  # onnx_ir takes half a second to load

    runner = BatchedRunner if manifest.runner == "batched" else GenaiRunner
    return runner(folder, manifest.architecture, manifest.device, resources)


def _is_intact(file: Path, size: int, checksum: int | None) -> bool:
    return (
        file.is_file() and file.stat().st_size == size and (checksum is None or _checksum(file) == checksum)
    )


def _checksum(file: Path) -> int:
    return _read_checksum(file, file.stat().st_ctime_ns)


@lru_cache
def _read_checksum(file: Path, changed: int) -> int:
    """A start reads the manifest several times, and the weights just once."""
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
