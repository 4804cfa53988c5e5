"""Build commands that put this package, and its models, into a function's image."""

import base64
import io
import shlex
import tarfile
import textwrap
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

import genai_serving
from genai_serving.core.settings import ModelSettings, Origin

_MODULES = ("genai_serving", "onnx_genai_serving.py", "hf_serving.py")
_ARCHIVE = "genai-serving.tar.xz"
# A Dockerfile's line may not pass 64 KB.
_LINE = 48_000


def install_commands(*, gpu: bool) -> list[str]:
    """The package is on no index, so it travels in the commands themselves."""
    site_packages = """"$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')\""""
    parts = textwrap.wrap(base64.b64encode(_archive()).decode(), _LINE, break_on_hyphens=False)
    return [
        *(["python -m pip uninstall --yes onnxruntime"] if gpu else []),
        shlex.join(["python", "-m", "pip", "install", "--no-cache-dir", *_requirements(gpu=gpu)]),
        *(
            f"echo {part} | base64 -d {'>>' if index else '>'} /tmp/{_ARCHIVE}"
            for index, part in enumerate(parts)
        ),
        f"python -m tarfile --extract /tmp/{_ARCHIVE} {site_packages} && rm /tmp/{_ARCHIVE}",
    ]


def bundle_command(settings: ModelSettings) -> str:
    """The download is dropped in the same layer, which leaves only the prepared model."""
    origin = settings.model_dump(include=set(Origin.model_fields) - {"model"}, exclude_defaults=True)
    options = [f"--{name}={value}" for name, value in origin.items()]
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
    if gpu:
        pinned["onnxruntime-genai-cuda"] = pinned.pop("onnxruntime-genai")
        del pinned["onnxruntime"]
    return [name + version for name, version in pinned.items()]


def _archive() -> bytes:
    """The same source gives the same bytes, so that a builder can reuse its layers."""
    root, archive = Path(genai_serving.__file__).parents[1], io.BytesIO()

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.mode = 0o755 if member.isdir() else 0o644
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if "__pycache__" in member.name else member

    with tarfile.open(fileobj=archive, mode="w:xz") as tar:
        for module in _MODULES:
            tar.add(root / module, module, filter=plain)
    return archive.getvalue()
