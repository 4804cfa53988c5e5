"""Models that are prepared inside the Python environment, so that an image carries them."""

import logging
from functools import partial
from pathlib import Path

from genai_serving.core.settings import ModelSettings, Origin
from genai_serving.kernels.library import bundle_kernels
from genai_serving.prepare.cache import prepare_into
from genai_serving.prepare.manifest import MANIFEST, RECIPE, Manifest
from genai_serving.prepare.source import find_source
from genai_serving.system import gpu
from genai_serving.system.store import bundle_folder, copy_folder, digest, fill_once

log = logging.getLogger(__name__)


def bundle_model(settings: ModelSettings) -> None:
    if bundled(settings):
        return
    folder = _folder(settings)
    if settings.device == "cuda" and gpu.obstacle():
        log.info("A model is checked on the GPU that will run it, so its first start will prepare it")
        fill_once(folder, partial(copy_folder, find_source(settings, "cuda")), Path.exists)
    else:
        prepare_into(folder, settings)
    is_native = (folder / MANIFEST).exists() and Manifest.read(folder).runner == "native"
    folders = [folder, *(bundle_kernels() if is_native else [])]
    for file in (file for each in folders for file in each.rglob("*") if file.is_file()):
        file.chmod(0o644)  # an image is built by one user and run by another


def bundled(settings: ModelSettings) -> Path | None:
    return folder if (folder := _folder(settings)).is_dir() else None


def _folder(settings: ModelSettings) -> Path:
    fields = set(Origin.model_fields) - {"memory_gb"} - ({"device"} if settings.device == "cpu" else set())
    origin = settings.model_dump(include=fields, exclude_defaults=True)
    return bundle_folder(digest(RECIPE, origin))
