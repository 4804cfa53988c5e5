"""Finding the folder that holds a model, on disk or on the hub."""

import logging
import posixpath
from pathlib import Path, PurePosixPath

from genai_serving import extras
from genai_serving.errors import ModelError
from genai_serving.manifest import MANIFEST
from genai_serving.prepare.hub import HubRepo
from genai_serving.progress import stage
from genai_serving.settings import Device, ModelSettings

log = logging.getLogger(__name__)

GENAI_CONFIG = "genai_config.json"
SENTENCE_MODULES = "modules.json"

# Published folders are named for their target. Earlier words count for more.
_FITTING_WORDS: dict[Device, tuple[str, ...]] = {"cpu": ("cpu",), "cuda": ("cuda", "gpu", "cpu")}
_FASTER_WORDS = ("int4", "acc-level-4")
_SMALL_FILES = (
    "*config.json",
    "*token*.json",
    "*.index.json",
    "vocab.json",
    "merges.txt",
    "*.model",
    "*.jinja",
)
_EXPORT_FILES = (*_SMALL_FILES, MANIFEST, "*.onnx", "*.data", "*.onnx_data*")
_SAFETENSORS_FILES = (
    *_SMALL_FILES,
    "model*.safetensors",
    "vocab.txt",
    "normalizer.json",
    "*.spm",
    SENTENCE_MODULES,
)


def find_source(settings: ModelSettings, device: Device) -> Path:
    """A local folder with the model's files. From the hub, only those files are downloaded."""
    local = Path(settings.model).expanduser()
    if local.is_dir():
        if settings.revision:
            raise ModelError(f"revision applies to hub repos, and {settings.model} is a folder")
        base = local / (settings.subfolder or "")
        if _holds_model([file.name for file in base.glob("*")]):
            return base
        files = [file.relative_to(local) for depth in range(4) for file in local.glob("*/" * depth + "*")]
        return local / _choose_folder([PurePosixPath(file) for file in files], settings, device)
    if local.exists() or settings.model.startswith((".", "/", "~")):
        raise ModelError(f"{settings.model} is not a folder")

    repo = HubRepo(settings.model, settings.revision)
    folder = _choose_folder(repo.files, settings, device)
    patterns = _EXPORT_FILES if folder / GENAI_CONFIG in repo.files else _SAFETENSORS_FILES
    needed = [file for file in repo.files if file.parent == folder and any(map(file.match, patterns))]
    if folder / SENTENCE_MODULES in repo.files:  # each module has a numbered folder
        modules = [
            file for file in repo.files if file.parent.parent == folder and file.parent.match("[0-9]_*")
        ]
        needed = [file for file in modules if any(map(file.match, patterns))] + needed
    elif patterns is _SAFETENSORS_FILES and not settings.task:
        extras.require("torch", "converting safetensors")  # before gigabytes are downloaded for nothing
    with stage(f"Fetching {settings.model}"):
        return repo.download(needed)


def _holds_model(names: list[str]) -> bool:
    has_weights = any(PurePosixPath(name).match("model*.safetensors") for name in names)
    return GENAI_CONFIG in names or ("config.json" in names and has_weights)


def _choose_folder(files: list[PurePosixPath], settings: ModelSettings, device: Device) -> PurePosixPath:
    names: dict[PurePosixPath, list[str]] = {}
    for file in files:
        names.setdefault(file.parent, []).append(file.name)
    folders = sorted(folder for folder in names if _holds_model(names[folder]))
    if not folders:
        raise ModelError(f"{settings.model} holds neither a GenAI export ({GENAI_CONFIG}) nor safetensors")

    asked = PurePosixPath(posixpath.normpath((settings.subfolder or "").replace("\\", "/").strip("/ ")))
    if asked in folders:
        return asked
    for word in _FITTING_WORDS[device]:
        if fitting := [folder for folder in folders if asked in folder.parents and word in str(folder)]:
            chosen = max(fitting, key=lambda folder: [faster in folder.name for faster in _FASTER_WORDS])
            log.info("Chose the folder %s for %s", chosen, device)
            return chosen
    raise ModelError(
        f"{settings.model} has no model in '{asked}'; its folders are: {', '.join(map(str, folders))}"
    )
