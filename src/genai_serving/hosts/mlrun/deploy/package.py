"""This package is on no index, and too large for a function's spec. So it travels as a project's artifact."""

import base64
import hashlib
import io
import shlex
import tarfile
from functools import cache
from pathlib import Path

import mlrun
from mlrun.artifacts import Artifact
from mlrun.projects import MlrunProject

import genai_serving

ARTIFACT = "genai-serving-package"
_MODULES = ("genai_serving", "onnx_genai_serving.py", "hf_serving.py")
_SITE_PACKAGES = """"$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')\""""


def has_api() -> bool:
    return "://" in (mlrun.mlconf.dbpath or "")


def is_fetched_at_start() -> bool:
    """A builder has no credentials, and a command that held them would leave them in the image."""
    return has_api() and bool(getattr(db := mlrun.get_run_db(), "token_provider", None) or db.user)


def upload(project: str) -> None:
    tag = _digest()[:16]
    try:
        mlrun.get_run_db().read_artifact(ARTIFACT, tag=tag, project=project)
    except mlrun.errors.MLRunNotFoundError:
        # Inline, since only the API is sure to be within a builder's reach.
        artifact = Artifact(ARTIFACT, body=base64.b64encode(_archive()).decode(), is_inline=True)
        MlrunProject.from_dict({"metadata": {"name": project}}).log_artifact(artifact, tag=tag)


def fetch_command(project: str) -> str:
    source = Path(__file__).with_name("fetch_package.py").read_text()
    source = source.replace('"", "", ""', repr((project, ARTIFACT, _digest())))
    script = f"echo {base64.b64encode(source.encode()).decode()} | base64 -d"
    if is_fetched_at_start():
        files = " ".join(f"{_SITE_PACKAGES}/{Path(module).stem}.py" for module in _MODULES)
        return f"{script} | tee {files} > /dev/null"
    # The API tells its clients the address that pods know it by.
    api = mlrun.mlconf.httpdb.api_url or mlrun.mlconf.dbpath or ""
    return f"{script} | MLRUN_DBPATH={shlex.quote(api)} python -"


def _digest() -> str:
    return hashlib.sha256(_archive()).hexdigest()


@cache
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
