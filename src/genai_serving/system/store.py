"""Folders that appear whole or not at all, and the cache that keeps them."""

import hashlib
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from genai_serving.core.errors import ModelError

log = logging.getLogger(__name__)

Fill = Callable[[Path], None]


def digest(*identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:24]


def copy_folder(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


def bundle_folder(name: str) -> Path:
    """A folder inside the Python environment, so that an image carries it."""
    return Path(sys.prefix) / "share" / "genai-serving" / name


def cached_folder(kind: str, name: str, fill: Fill, check: Callable[[Path], object] = Path.stat) -> Path:
    """A folder in the cache. It is filled if absent, and again if `check` finds it damaged."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "genai-serving"
    root = Path(os.environ.get("GENAI_SERVING_CACHE") or default).expanduser()
    folder = root / kind / name

    with suppress(OSError, ModelError):  # with no lock, which a read-only volume could not hold
        if check(folder):
            return folder

    def is_whole(folder: Path) -> bool:
        try:
            return folder.exists() and bool(check(folder))
        except ModelError as damage:
            log.warning("%s; building it again", damage)
            shutil.rmtree(folder)
            return False

    fill_once(folder, fill, is_whole)
    return folder


def fill_once(folder: Path, fill: Fill, is_done: Callable[[Path], bool]) -> None:
    """Of processes that come at once, one fills a draft and renames it, and the others wait."""
    lock = folder.with_name(f".{folder.name}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            if not is_done(folder):
                _fill_atomically(folder, fill)
            lock.unlink(missing_ok=True)  # whoever comes now finds the work done
    except OSError as error:
        raise ModelError(f"cannot write {folder}: {error}") from error


def _fill_atomically(folder: Path, fill: Fill) -> None:
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)  # a killed process leaves one
    draft.mkdir()
    try:
        fill(draft)
        for file in filter(Path.is_file, draft.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
