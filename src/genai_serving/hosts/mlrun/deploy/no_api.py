"""What a mock server needs of the MLRun API when there is none."""

import uuid
from types import SimpleNamespace
from typing import Any

import mlrun
from mlrun.db.nopdb import NopDB

from genai_serving.hosts.mlrun.compat.mlrun import replace_nop_db

_logged: list[dict[str, Any]] = []


def remember_artifacts() -> None:
    """From now on, artifacts that this process logs with no API can be looked up by their `store://` URI."""
    replace_nop_db(_RememberingDB)


class _RememberingDB(NopDB):  # type: ignore[misc]
    def store_artifact(
        self, key: str, artifact: dict[str, Any], tag: str = "", project: str = "", **_: Any
    ) -> Any:
        artifact["metadata"]["uid"] = uid = uuid.uuid4().hex
        _logged.append({"key": key, "project": project, "tag": tag, "uid": uid, "artifact": artifact})
        return artifact

    def read_artifact(self, key: str, tag: str = "", project: str = "", uid: str = "", **_: Any) -> Any:
        wanted = {"key": key, "project": project, "uid": uid, "tag": "" if tag == "latest" else tag}
        for entry in reversed(_logged):
            if all(entry[name] == value for name, value in wanted.items() if value):
                return entry["artifact"]
        raise mlrun.errors.MLRunNotFoundError(f"there is no MLRun API, and this process has not logged {key}")

    def get_project_background_task(self, *_: Any) -> Any:
        """Model monitoring waits for this before it records anything."""
        return SimpleNamespace(status=SimpleNamespace(state="succeeded"))

    def get_model_endpoint(self, **_: Any) -> None:
        raise mlrun.errors.MLRunNotFoundError("there is no MLRun API")
