"""Models that are prepared inside the Python environment, so that an image carries them."""

import sys
from pathlib import Path

from genai_serving.prepare.cache import prepare_into
from genai_serving.prepare.store import digest
from genai_serving.settings import ModelSettings, Origin


def bundle_model(settings: ModelSettings) -> None:
    if not bundled(settings):
        prepare_into(folder := _folder(settings), settings)
        for file in filter(Path.is_file, folder.rglob("*")):
            file.chmod(0o644)  # an image is built by one user and run by another


def bundled(settings: ModelSettings) -> Path | None:
    return folder if (folder := _folder(settings)).is_dir() else None


def _folder(settings: ModelSettings) -> Path:
    origin = settings.model_dump(include=set(Origin.model_fields), exclude_defaults=True)
    return Path(sys.prefix) / "share" / "genai-serving" / digest(origin)
