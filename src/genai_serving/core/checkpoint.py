"""The files of a folder that transformers or sentence-transformers has saved, read without torch."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from genai_serving.core.errors import ModelError

GENERATION_CONFIG = "generation_config.json"
SENTENCE_MODULES = "modules.json"
NAMED_TEMPLATES = "additional_chat_templates"
_VOCABULARY_FILES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.spm")


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except FileNotFoundError:
        raise ModelError(f"{file} is missing") from None
    except ValueError as error:
        raise ModelError(f"{file} is not JSON: {error}") from None


def read_config(file: Path) -> dict[str, Any]:
    """An absent file is an empty configuration."""
    if not isinstance(config := read_json(file) if file.exists() else {}, dict):
        raise ModelError(f"{file} is not a JSON object")
    return config


def weights_variant(folder: Path) -> str | None:
    """`fp16` for a folder that has `model.fp16.safetensors` and no plain weights."""
    spellings = (
        re.fullmatch(r"model(?:\.(\w+))?(?:-\d+-of-\d+)?\.safetensors", file.name)
        for file in folder.iterdir()
    )
    return min((found[1] or "" for found in spellings if found), default="") or None


def weight_files(folder: Path) -> list[Path]:
    """Those that transformers would read: a folder may also hold what an earlier save has left."""
    variant = f".{name}" if (name := weights_variant(folder)) else ""
    if (whole := folder / f"model{variant}.safetensors").exists():
        return [whole]
    shards = read_json(folder / f"model.safetensors.index{variant}.json")["weight_map"].values()
    return [folder / Path(shard).name for shard in sorted(set(shards))]


def token_ids(*given: int | list[int] | None) -> list[int]:
    """A configuration may give one, several or none."""
    return sorted({token for each in given for token in ([each] if isinstance(each, int) else each or [])})


def copy_generation_config(source: Path, folder: Path) -> list[int]:
    """If the source has one. Returns the end tokens that it names."""
    if generation := read_config(source / GENERATION_CONFIG):
        shutil.copyfile(source / GENERATION_CONFIG, folder / GENERATION_CONFIG)
    return token_ids(generation.get("eos_token_id"))


def has_tokenizer(folder: Path) -> bool:
    """Without one, transformers makes up an empty tokenizer. A byte-level one has only its configuration."""
    is_byte_level = read_config(folder / "tokenizer_config.json").get("tokenizer_class") in (
        "ByT5Tokenizer",
        "CanineTokenizer",
        "PerceiverTokenizer",
    )
    return is_byte_level or any(any(folder.glob(pattern)) for pattern in _VOCABULARY_FILES)


def tokenizer_source(folder: Path, other: str | None) -> str:
    """The folder or repo to load a model's tokenizer from. `other` is the setting `tokenizer`."""
    source = Path(other).expanduser() if other else folder
    if not source.is_dir():
        return str(other)
    if not has_tokenizer(source):
        raise ModelError(
            f"{source} has no tokenizer: save one there, or name a repo or folder in the setting tokenizer"
        )
    return str(source.absolute())
