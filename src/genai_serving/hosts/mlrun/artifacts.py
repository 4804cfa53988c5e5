"""An MLRun model artifact as a local folder."""

import shutil
from pathlib import Path
from typing import Any

from genai_serving.prepare.store import cached_folder, digest


def artifact_folder(artifact: Any, model_file: str, extra_data: dict[str, Any]) -> Path:
    """The artifact's model file beside its extra data, whose keys are the file names."""

    def download(folder: Path) -> None:
        shutil.copyfile(model_file, folder / Path(artifact.spec.model_file).name)
        for name, item in extra_data.items():
            item.download(str(folder / Path(name).name))

    version = digest(artifact.uri, artifact.metadata.uid, artifact.metadata.updated)
    return cached_folder("artifacts", version, download)
