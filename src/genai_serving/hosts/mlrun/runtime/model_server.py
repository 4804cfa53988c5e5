"""What our `V2ModelServer` classes have in common."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from mlrun.serving import V2ModelServer

from genai_serving.backends.base import Backend
from genai_serving.backends.loading import load_backend
from genai_serving.core.errors import ModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.events import Usage
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.runtime import arguments, gateway, threads, tracking
from genai_serving.hosts.mlrun.runtime.artifacts import artifact_folder
from genai_serving.hosts.mlrun.runtime.errands.embedding import EmbeddingErrand
from genai_serving.hosts.mlrun.runtime.errands.generation import GenerationErrand
from genai_serving.hosts.mlrun.runtime.passage import Passage, admission, following, wait_for
from genai_serving.hosts.mlrun.runtime.place import Hosted, overrides
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.v2.infer import predict
from genai_serving.protocols.v2.search_options import SearchOptions
from genai_serving.protocols.wire import as_serving_error
from genai_serving.service.registry import Service
from genai_serving.system.logs import show_log

# What MLRun itself passes, beyond the named arguments of `V2ModelServer`.
_STEP_ARGUMENTS = {"full_event", "graph_step", "model_endpoint_uid", "outputs"}


class ModelServer(V2ModelServer, Hosted):  # type: ignore[misc]
    backend: Backend
    _defaults = SearchOptions()

    def load_backend(self, settings_of: Callable[[dict[str, Any]], ModelSettings], **named: Any) -> None:
        show_log()
        unnamed = mlrun_compat.arguments_of(self)
        given = unnamed | named | {"model_path": self.model_path}
        # A user's subclass may read further arguments with `get_param`; here nothing would.
        unknown = unnamed.keys() - arguments.SETTINGS - _STEP_ARGUMENTS
        if unknown and type(self).__base__ is ModelServer:
            raise ModelError(f"{', '.join(sorted(unknown))}: not supported")
        if arguments.is_artifact(given):
            model_file, extra_data = super().get_model()  # which adds the artifact's parameters
            folder = artifact_folder(self.model_spec, model_file, extra_data)
            given |= mlrun_compat.arguments_of(self) | {"model_path": str(folder)}
        if (settings := settings_of(given)).is_remote:
            raise ModelError(f"{settings.model} is a remote model: serve it with the class RemoteModel")
        server = getattr(self.context, "server", None)
        service = gateway.install(server).service if server else Service()
        self.backend = load_backend(settings)
        self.served = service.new_model(self.name, self.backend)

    def post_init(self, mode: str = "sync", **kwargs: Any) -> None:
        for hook in ("preprocess", "postprocess"):
            setattr(self, hook, partial(self._aside, getattr(self, hook)))
        gateway.install(self.context.server).replica.load(self._start, waits=mode != "async")

    def get_model(self, suffix: str = "") -> Any:
        """Once deployed, MLRun calls this on any `model_path`, and would fail on most."""
        return super().get_model(suffix) if str(self.model_path).startswith("store://") else (None, None)

    def do_event(self, event: Any, *args: Any, **kwargs: Any) -> Any:
        own = copy.copy(event)
        # As a step of a flow, it gets the whole path, where a router would have left only the operation.
        if event.path.startswith("/v2/models/"):
            own.path = event.path.removeprefix("/v2/models/").partition("/")[2]
        with following(Passage.of(event)), threads.out_of_turn():
            vars(event).update(vars(super().do_event(own)), path=event.path)
        return event

    def validate(self, request: Any, operation: str) -> Any:
        """`predict` checks the fields, and names the one at fault."""
        return read_json(request)

    def predict(self, request: dict[str, Any]) -> list[Any]:
        calls: list[Usage] = []
        try:
            return wait_for(self._predict(request, calls.append))
        except Exception as failure:
            raise as_serving_error(failure) from None
        finally:
            tracking.count_tokens(calls)

    def reads_requests(self) -> bool:
        return overrides(self, ModelServer, "do_event", "preprocess", "validate", "predict")

    def reads_answers(self) -> bool:
        return overrides(self, ModelServer, "do_event", "predict", "postprocess")

    def _start(self) -> None:
        try:
            super().post_init()
        except RuntimeError as failure:  # MLRun's wrapper says only that loading failed
            if isinstance(failure.__cause__, ModelError):
                raise ModelError(f"cannot load {self.name}: {failure.__cause__}") from None
            raise
        mlrun_compat.set_model_logger(self, tracking.logger_for(self, self.context))
        self.initialized = True

    def _aside(self, hook: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A hook may ask the model something of its own, which is not the client's request."""
        with passage.aside(self.place) if (passage := Passage.of()) else nullcontext():
            return hook(*arguments, **options)

    async def _predict(self, request: dict[str, Any], observer: Callable[[Usage], None]) -> list[Any]:
        passage = Passage.of()
        with admission(self.served, request) as admitted:
            model, errand = admitted.observed_by(observer), passage and passage.errand_at(self.place)
            if passage and self.backend.can("generate"):
                passage.has_text = True
                if self.place and isinstance(errand, GenerationErrand):
                    is_one = isinstance(inputs := request.get("inputs"), list) and len(inputs) == 1
                    live = passage.go_live(self.place) if is_one else None
                    return await passage.running(errand.run(model, request, live), live)
            if isinstance(errand, EmbeddingErrand) and self.backend.can("embed"):
                return await errand.run(model, request, None)
            return await predict(model, request, self._defaults)
