"""From a project's parameters to its function."""

from pathlib import Path
from typing import Any

from mlrun.datastore.model_provider.model_provider import UsageResponseKeys
from pydantic import BaseModel, ConfigDict

from genai_serving.core.errors import ModelError, validated
from genai_serving.core.requests import Json
from genai_serving.core.settings import HUB_SCHEME, PROFILE_SCHEME, REMOTE_SCHEME, ModelSettings
from genai_serving.hosts.mlrun.deploy import graph
from genai_serving.hosts.mlrun.deploy.deployment import Deployment, make_deployable
from genai_serving.hosts.mlrun.deploy.no_api import remember_artifacts
from genai_serving.hosts.mlrun.deploy.parameters import check_file, read_parameters
from genai_serving.hosts.mlrun.runtime.remote_model import RemoteModel
from genai_serving.hosts.mlrun.runtime.steps import DISPATCH
from genai_serving.protocols.v2.search_options import SearchOptions

FUNCTION = "genai-serving"


class LocalEntry(ModelSettings):
    search_options: SearchOptions | None = None
    # Settings that replace the others when the project's `gpu` is on.
    gpu: Json = {}


class RemoteEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    # The `store://` URI of a prompt artifact.
    prompt: str | None = None
    secret_prefix: str | None = None
    execution_mechanism: str = "asyncio"


def set_function(project: Any, source: str) -> Any:
    """`project.yaml` cannot keep a function's graph, so this builds it at every load."""
    remember_artifacts()
    for file in Path(project.spec.context, project.spec.subpath or "").glob("project.y*ml"):
        check_file(file)
    parameters = read_parameters(project.spec.params)
    function = project.set_function(source, name=FUNCTION, kind="serving")
    graph.set_graph(function)
    for name, entry in parameters.models.items():
        try:
            _add_model(
                function, name, {"model": entry} if isinstance(entry, str) else entry, gpu=parameters.gpu
            )
        except ModelError as error:
            raise ModelError(f"models.{name}: {error}") from None
    if parameters.tracking:
        function.set_tracking()
    make_deployable(
        function, **parameters.model_dump(include=set(Deployment.model_fields), exclude_unset=True)
    )
    return function


def is_listed_function(function: Any) -> bool:
    """Whether `set_function` has made it."""
    return function.metadata.name == FUNCTION and DISPATCH in getattr(function.spec.graph, "steps", {})


def _add_model(function: Any, name: str, entry: Json, *, gpu: bool) -> None:
    if "/" in name:
        raise ModelError("a model's name in MLRun cannot have a slash")
    if "prompt" in entry or str(entry.get("model")).startswith((REMOTE_SCHEME, HUB_SCHEME, PROFILE_SCHEME)):
        _add_remote(function, name, validated(RemoteEntry, entry, ModelError))
        return
    local = validated(LocalEntry, entry, ModelError)
    if gpu:
        local = validated(LocalEntry, {"device": "cuda"} | entry | local.gpu, ModelError)
    given = local.model_dump(exclude_unset=True, exclude={"gpu"})
    renamed = {"model": "model_name", "tokenizer": "tokenizer_name"} | (
        {} if local.task else {"subfolder": "model_path"}
    )
    arguments = {"model_path": "."} | {renamed.get(key, key): value for key, value in given.items()}
    if local.model.startswith("store://"):
        arguments["model_path"] = arguments.pop("model_name")
    graph.router_step(function)
    function.add_model(
        name, class_name="HuggingFaceModelServer" if local.task else "OnnxGenaiModelServer", **arguments
    )


def _add_remote(function: Any, name: str, entry: RemoteEntry) -> None:
    graph.remote_step(function).add_model(
        endpoint_name=name,
        model_class=RemoteModel.__name__,
        execution_mechanism=entry.execution_mechanism,
        model_artifact=entry.prompt,
        result_path="output",
        outputs=UsageResponseKeys.fields(),
        model_url=entry.model,
        secret_prefix=entry.secret_prefix,
    )
