"""Build commands that put our libraries, and the models, into a function's image."""

import shlex
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version

from genai_serving.core.settings import ModelSettings, Origin
from genai_serving.system.gpu import WHEELS


def install_commands(*, gpu: bool) -> list[str]:
    """For the libraries."""
    return [
        *(["python -m pip uninstall --yes onnxruntime"] if gpu else []),
        pip_install(*_requirements(gpu=gpu)),
    ]


def pip_install(*arguments: str) -> str:
    return shlex.join(["python", "-m", "pip", "install", "--no-cache-dir", *arguments])


def bundle_command(settings: ModelSettings, memory_gb: float) -> str:
    """The download is dropped in the same layer, which leaves only the prepared model."""
    origin = settings.model_dump(include=set(Origin.model_fields) - {"model"}, exclude_defaults=True)
    origin = {"memory_gb": round(memory_gb, 3)} | origin
    options = [f"--{name.replace('_', '-')}={value}" for name, value in origin.items()]
    prepare = shlex.join(
        ["python", "-m", "genai_serving", "prepare", "--bundle", *options, "--", settings.model]
    )
    return f'hub="$(mktemp -d)" && HF_HUB_CACHE="$hub" {prepare} && rm -r "$hub"'


def _requirements(*, gpu: bool) -> list[str]:
    """At the versions installed here, so that the image runs what the mock server ran."""
    pinned = {}
    for requirement in map(Requirement, metadata.requires("genai-serving") or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": "torch"}):
            try:
                pinned[requirement.name] = f"=={Version(metadata.version(requirement.name)).public}"
            except metadata.PackageNotFoundError:
                pinned[requirement.name] = str(requirement.specifier)
    replaced = WHEELS if gpu else {}
    return [replaced.get(name, name + version) for name, version in pinned.items()]
