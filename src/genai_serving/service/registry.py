"""The models by name, and the state of the host that serves them."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from genai_serving.backends.base import Backend
from genai_serving.backends.loading import load_backend
from genai_serving.core.errors import EngineStoppedError, UnknownModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.service.metrics import Metrics
from genai_serving.service.model import Model
from genai_serving.service.policy import Policy


class Service:
    def __init__(self, policy: Policy | None = None) -> None:
        self.policy = policy or Policy()
        self.metrics = Metrics()
        self.models: dict[str, Model] = {}
        self.closing = False
        # By name, the repo or folder that a model was loaded from.
        self._sources: dict[str, str] = {}

    def load(self, models: Mapping[str, ModelSettings]) -> Self:
        """Requests may also name a model as its settings do."""
        for name, settings in models.items():
            backend = load_backend(settings)
            self._sources.pop(name, None)  # first, so that the old checkpoint's name never finds new weights
            self.models[name] = self.new_model(name, backend)
            self._sources[name] = settings.model
        return self

    def new_model(self, name: str, backend: Backend) -> Model:
        """Under this service's limits and in its metrics. Requests find it once it is in `models`."""
        return Model(name, backend, self.policy, self.metrics.meter(name, backend))

    def model(self, name: str | None) -> Model:
        """For one request. A lone model need not be named."""
        if name is None and len(self.models) == 1:
            (name,) = self.models
        if model := self.models.get(name or "") or self._loaded_from(name):
            return replace(model)
        problem = "name a model" if name is None else f"there is no model {name!r}"
        raise UnknownModelError(f"{problem}; served here: {', '.join(self.models)}")

    def _loaded_from(self, source: str | None) -> Model | None:
        names = [name for name, each in self._sources.copy().items() if each == source]
        return self.models.get(names[-1]) if names else None

    @property
    def is_healthy(self) -> bool:
        return all(model.backend.is_alive() for model in self.models.copy().values())

    def check_health(self) -> None:
        if not self.is_healthy:
            raise EngineStoppedError

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.closing = True
        while any(model.meter.places.used for model in self.models.values()):
            await asyncio.sleep(0.05)
