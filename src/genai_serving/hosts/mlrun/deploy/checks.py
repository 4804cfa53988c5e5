"""What would fail on the cluster, found before the function is sent there."""

import json
from contextlib import suppress
from typing import Any

import mlrun

from genai_serving.core.errors import ModelError
from genai_serving.hosts.mlrun.runtime.gateway import NEEDS_KEY, POLICY
from genai_serving.service.policy import variable

# Nuclio writes the whole spec into one annotation. Kubernetes allows 256 KiB, and both add fields to it.
_MOST_SPEC_BYTES = 240 * 1024


def check_size(function: Any) -> None:
    spec = function.to_dict()["spec"]
    sizes = {name: len(json.dumps(value)) for name, value in (spec | spec.get("build", {})).items()}
    if (total := len(json.dumps(spec))) > _MOST_SPEC_BYTES:
        largest = max(sizes.keys() - {"build"}, key=sizes.__getitem__)
        raise ModelError(
            f"the function's spec has {total // 1024} KiB, {sizes[largest] // 1024} of them in {largest}, "
            f"and Kubernetes leaves it {_MOST_SPEC_BYTES // 1024}: move that to a package or an artifact"
        )


def check_key(function: Any, project: str) -> None:
    """Where the key could come from a place that we cannot see, the function's own start checks it."""
    spec, names = function.spec, {variable("api_key"), variable("allow_unauthenticated")}
    if spec.parameters.get(POLICY, {}).get("allow_unauthenticated") or any(
        map(function.is_env_exists, names)
    ):
        return
    if spec.secret_sources or spec.env_from:
        return
    with suppress(mlrun.errors.MLRunHTTPError):
        if not names & set(mlrun.get_run_db().list_project_secret_keys(project).secret_keys or ()):
            raise ModelError(f"{function.metadata.name} would not start, since it has no key: {NEEDS_KEY}")
