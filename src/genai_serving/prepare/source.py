"""Finding the folder that holds a model, on disk or on the hub."""

import logging
import posixpath
from pathlib import Path, PurePosixPath

from genai_serving.core.checkpoint import NAMED_TEMPLATES, SENTENCE_MODULES, read_config
from genai_serving.core.errors import ModelError
from genai_serving.core.settings import REMOTE_SCHEME, Device, ModelSettings
from genai_serving.kernels.targets import PLAIN, usable_targets
from genai_serving.prepare.hub import HubRepo
from genai_serving.prepare.manifest import MANIFEST
from genai_serving.prepare.native.families import FAMILIES
from genai_serving.runners.native.storage import DESCRIPTION, WEIGHTS
from genai_serving.system import extras
from genai_serving.system.logs import stage

log = logging.getLogger(__name__)

GENAI_CONFIG = "genai_config.json"
_ADAPTER_CONFIG = "adapter_config.json"

# Published folders are named for their target. Earlier words count for more.
_FITTING_WORDS: dict[Device, tuple[str, ...]] = {"cpu": ("cpu",), "cuda": ("cuda", "gpu", "cpu")}
_FASTER_WORDS = ("int4", "acc-level-4")
_SMALL_FILES = (
    "*config.json",
    "*token*.json",
    "config_sentence_transformers.json",
    "*.index*.json",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "*.model",
    "*.jinja",
)
_EXPORT_FILES = (*_SMALL_FILES, MANIFEST, DESCRIPTION, WEIGHTS, "*.onnx", "*.data", "*.onnx_data*")
_SAFETENSORS_FILES = (
    *_SMALL_FILES,
    "model*.safetensors",
    "vocab.txt",
    "normalizer.json",
    "*.spm",
    SENTENCE_MODULES,
)
_MERGE = "merge it with merge_and_unload(), and save the result in a folder of its own"
_REMEDIES = {
    _ADAPTER_CONFIG: f". It is a PEFT adapter: {_MERGE}",
    "pytorch_model*.bin": ". Pickles are not read: load it in transformers, and call save_pretrained",
    "*.gguf": ". GGUF is not read: name the model that it was made from",
}


def find_source(settings: ModelSettings, device: Device) -> Path:
    """A local folder with the model's files. From the hub, only those files are downloaded."""
    folder = _find(settings, device)
    if (folder / _ADAPTER_CONFIG).exists():  # transformers would apply it, and nothing here does
        raise ModelError(f"{settings.model} holds a PEFT adapter: {_MERGE}")
    return folder


def may_be_native(settings: ModelSettings) -> bool:
    """Where the kernels have only their plain form, ONNX Runtime is faster, so they must be asked for."""
    if settings.runner == "native" or settings.precision == "int6":
        return True
    return (
        settings.runner == "auto" and settings.precision in ("auto", "int8") and usable_targets() != [PLAIN]
    )


def _find(settings: ModelSettings, device: Device) -> Path:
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

    if "://" in settings.model:
        raise ModelError(
            f"{settings.model}: outside an MLRun project, a model's URL starts with {REMOTE_SCHEME}"
        )

    repo = HubRepo(settings.model, settings.revision)
    folder = _choose_folder(repo.files, settings, device)
    patterns = (
        _EXPORT_FILES if {folder / GENAI_CONFIG, folder / MANIFEST} & {*repo.files} else _SAFETENSORS_FILES
    )
    needed = [file for file in repo.files if file.parent == folder and any(map(file.match, patterns))]
    has_modules = folder / SENTENCE_MODULES in repo.files
    inner = (NAMED_TEMPLATES, "[0-9]_*") if has_modules else (NAMED_TEMPLATES,)  # modules are numbered
    below = [
        file for file in repo.files if file.parent.parent == folder and any(map(file.parent.match, inner))
    ]
    needed = [file for file in below if any(map(file.match, patterns))] + needed
    if patterns is _SAFETENSORS_FILES and not (has_modules or settings.task):
        kind = read_config(repo.download([folder / "config.json"]) / "config.json").get("model_type")
        if not (kind in FAMILIES and device == "cpu" and may_be_native(settings)):
            extras.require("torch", "converting safetensors")  # before gigabytes are downloaded for nothing
    with stage(f"Fetching {settings.model}"):
        return repo.download(needed)


def _holds_model(names: list[str]) -> bool:
    has_weights = any(PurePosixPath(name).match("model*.safetensors") for name in names)
    return bool({GENAI_CONFIG, MANIFEST, SENTENCE_MODULES} & {*names}) or (
        "config.json" in names and has_weights
    )


def _choose_folder(files: list[PurePosixPath], settings: ModelSettings, device: Device) -> PurePosixPath:
    names: dict[PurePosixPath, list[str]] = {}
    for file in files:
        names.setdefault(file.parent, []).append(file.name)
    folders = sorted(folder for folder in names if _holds_model(names[folder]))
    if not folders:
        remedies = (
            remedy for pattern, remedy in _REMEDIES.items() if any(file.match(pattern) for file in files)
        )
        raise ModelError(
            f"{settings.model} holds neither a GenAI export ({GENAI_CONFIG}) nor safetensors"
            + next(remedies, "")
        )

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
