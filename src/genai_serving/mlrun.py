"""What an MLRun project imports."""

from genai_serving.hosts.mlrun.deploy.deployment import make_deployable
from genai_serving.hosts.mlrun.deploy.graph import remote_step, router_step
from genai_serving.hosts.mlrun.deploy.no_api import remember_artifacts
from genai_serving.hosts.mlrun.deploy.project import set_function
from genai_serving.hosts.mlrun.runtime.remote_model import RemoteModel

__all__ = [
    "RemoteModel",
    "make_deployable",
    "remember_artifacts",
    "remote_step",
    "router_step",
    "set_function",
]
