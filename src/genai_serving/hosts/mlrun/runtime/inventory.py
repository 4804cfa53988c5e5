"""The models in a running graph, as the core's service."""

import os
from typing import Any

import mlrun
from mlrun.serving import ModelRunnerStep, RouterStep

from genai_serving.backends.base import Backend
from genai_serving.backends.remote import RemoteBackend
from genai_serving.core.errors import NotReadyError
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts.mlrun.deploy.graph import steps_of
from genai_serving.hosts.mlrun.runtime import tracking
from genai_serving.hosts.mlrun.runtime.remote_model import RemoteModel
from genai_serving.service.policy import Policy
from genai_serving.service.records import Record
from genai_serving.service.registry import Service

# The function's parameter that holds them.
LIMITS = "genai_serving_limits"


class Inventory:
    def __init__(self, server: Any) -> None:
        # By name: a model server, or a model of a `ModelRunnerStep`.
        self.models: dict[str, Any] = {}
        self.in_runner: set[str] = set()
        self._loggers: dict[str, Any] = {}
        self._context = server.context
        self._service = Service(_policy(server))
        for step in steps_of(server.graph):
            if isinstance(step, RouterStep):
                self.models |= {name: route._object for name, route in step.routes.items()}
            elif isinstance(step, ModelRunnerStep) and step.async_object:
                for model in step.async_object.runnables:
                    self._add_runnable(model, step, server)

    def service(self) -> Service:
        if not self._service.models:
            observer = self._track if self._context.stream.enabled else None
            for name, backend in {name: self._backend(name) for name in self.models}.items():
                served, step = self._service.add(name, backend, observer), self.models[name]
                if isinstance(step, RemoteModel) or hasattr(step, "load_backend"):
                    step.served = served
        return self._service

    def is_ours(self, name: str | None) -> bool:
        return name in self.in_runner or hasattr(self.models.get(name or ""), "load_backend")

    def _add_runnable(self, model: Any, step: Any, server: Any) -> None:
        self.models[model.name] = model
        self.in_runner.add(model.name)
        model.output_schema = []
        model.model_endpoint_uid = step.class_args["monitoring_data"][model.name].get("model_endpoint_uid")
        self._loggers[model.name] = tracking.logger_for(model, self._context)
        if isinstance(model, RemoteModel):
            model.secrets = server._secrets

    def _backend(self, name: str) -> Backend:
        model = self.models[name]
        if isinstance(backend := getattr(model, "backend", None), Backend):
            return backend
        if hasattr(model, "load_backend"):
            raise NotReadyError(f"{name} has not loaded")
        provider = getattr(model, "model_provider", None)
        if provider and provider.kind == "openai":
            return RemoteBackend(
                ModelSettings(model=provider.url), provider._get_secret_or_env, provider.default_invoke_kwargs
            )
        foreign = Backend()
        foreign.kind = f"a {type(model).__name__}, which answers /v2/models/{name}/infer"
        return foreign

    def _track(self, record: Record) -> None:
        if record.model in self.in_runner:  # the two outputs that MLRun gives an LLModel's endpoint
            record.outputs = [[answer, record.usage.counts()] for answer in record.outputs]
        if logger := self._loggers.get(record.model) or getattr(
            self.models[record.model], "_model_logger", None
        ):
            tracking.push(logger, record)


def _policy(server: Any) -> Policy:
    def lookup(name: str) -> str | None:
        # MLRun takes an empty value for none, which would leave the function open.
        return mlrun.get_secret_or_env(name, server._secrets) or os.environ.get(name)

    return Policy.take_from(dict((server.parameters or {}).get(LIMITS, {})), lookup)
