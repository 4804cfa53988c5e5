"""The way in: from settings to a prepared folder, in the cache or where the user wants it."""

import logging
import shlex
from dataclasses import astuple
from functools import partial
from pathlib import Path

from genai_serving.core.checkpoint import NAMED_TEMPLATES, SENTENCE_MODULES
from genai_serving.core.errors import ModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.core.tasks import canonical_task
from genai_serving.prepare.fit import check_prepared, preferred_device
from genai_serving.prepare.manifest import FORMAT, MANIFEST, RECIPE, Manifest
from genai_serving.prepare.source import find_source
from genai_serving.system.store import Fill, cached_folder, copy_folder, digest, fill_once

log = logging.getLogger(__name__)


def locate(settings: ModelSettings, source: Path | None = None) -> tuple[Path, str | None]:
    """The folder with the model's files, and its Hugging Face task. An ONNX model has none."""
    if settings.task:
        task = canonical_task(settings.task)
        return source or find_source(settings, "cpu"), task
    source = source or find_source(settings, preferred_device(settings))
    return source, "embedding" if (source / SENTENCE_MODULES).exists() else None


def prepared_folder(settings: ModelSettings, source: Path | None = None) -> Path:
    """`source` is the folder that the settings name, if it has been found already."""
    source, origin, fill = _recipe(settings, source)
    return source if (source / MANIFEST).exists() else cached_folder("models", origin, fill, Manifest.read)


def prepare_into(out: Path, settings: ModelSettings) -> None:
    """Never overwrites. Asked again for the same model, it finds its work done."""
    source, task = locate(settings)
    if task:  # torch reads the files as they are
        settings.allow_only({"subfolder", "revision", "task", "device", "memory_gb"}, task)
    _, origin, fill = (source, None, partial(copy_folder, source)) if task else _recipe(settings, source)

    def is_done(folder: Path) -> bool:
        if not folder.exists() or not any(folder.iterdir()):
            return False
        if (folder / MANIFEST).exists() and Manifest.read(folder).origin == origin:
            return True
        raise ModelError(
            f"{out} already holds something else, or an earlier release's work: "
            "remove it, or choose another folder"
        )

    fill_once(out.resolve(), fill, is_done)
    command = ["genai-serving", "serve", str(out), *(("--task", settings.task) if settings.task else ())]
    log.info("Prepared %s. To serve it, run: %s", settings.model, shlex.join(command))


def _recipe(settings: ModelSettings, source: Path | None) -> tuple[Path, str, Fill]:
    """The source folder, the prepared model's origin, and how to write that model into a folder."""
    device = preferred_device(settings)
    source = source or find_source(settings, device)
    if (source / MANIFEST).exists():
        return source, check_prepared(source, settings).origin, partial(copy_folder, source)
    # Their libraries are slow to load, and a prepared folder needs none of them.
    from genai_serving.prepare.build import build
    from genai_serving.prepare.plan import make_plan

    plan = make_plan(source, settings, device)
    origin = digest(FORMAT, RECIPE, astuple(plan), _fingerprint(source))
    return source, origin, partial(build, source, plan, origin)


def _fingerprint(source: Path) -> list[tuple[object, ...]]:
    """The hub's cache names a file by its content, which holds wherever that cache is mounted or copied."""
    files = sorted(filter(Path.is_file, (*source.iterdir(), *source.glob(f"{NAMED_TEMPLATES}/*"))))
    return [
        (file.name, real.name)
        if (real := file.resolve()).parent.name == "blobs"
        else (real, real.stat().st_size, real.stat().st_mtime_ns)
        for file in files
    ]
