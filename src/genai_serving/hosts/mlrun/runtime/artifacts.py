"""An MLRun model artifact as a local folder."""

import shutil
from pathlib import Path
from typing import Any

from genai_serving.prepare.manifest import RECIPE
from genai_serving.system.store import cached_folder, digest


def artifact_folder(artifact: Any, model_file: str, extra_data: dict[str, Any]) -> Path:
    """The artifact's model file beside its extra data, whose keys are the files' paths in the folder."""

    def download(folder: Path) -> None:
        shutil.copyfile(model_file, _place(folder, artifact.spec.model_file))
        for name, item in extra_data.items():
            item.download(str(_place(folder, name)))

    version = digest(RECIPE, artifact.uri, artifact.metadata.uid, artifact.metadata.updated)
    return cached_folder("artifacts", version, download)


def _place(folder: Path, name: str) -> Path:
    """A path that would lead out of the folder keeps only its last part."""
    path = Path(name)
    file = folder / (path.name if path.is_absolute() or ".." in path.parts else path)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
