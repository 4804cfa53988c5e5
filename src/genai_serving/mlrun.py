"""What an MLRun project imports."""

from genai_serving.hosts.mlrun.deploy.deployment import make_deployable
from genai_serving.hosts.mlrun.deploy.graph import remote_step, router_step, step_after, step_before
from genai_serving.hosts.mlrun.deploy.no_api import remember_artifacts
from genai_serving.hosts.mlrun.deploy.project import set_function
from genai_serving.hosts.mlrun.runtime.passage import called_route
from genai_serving.hosts.mlrun.runtime.remote_model import RemoteModel
from genai_serving.hosts.mlrun.runtime.stream_step import StreamStep

__all__ = [
    "RemoteModel",
    "StreamStep",
    "called_route",
    "make_deployable",
    "remember_artifacts",
    "remote_step",
    "router_step",
    "set_function",
    "step_after",
    "step_before",
]
