"""Whether the user's settings and this machine suit each other, and a prepared folder."""

import logging
from functools import cache
from pathlib import Path

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, ModelSettings
from genai_serving.prepare.manifest import Manifest
from genai_serving.system import gpu

log = logging.getLogger(__name__)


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
