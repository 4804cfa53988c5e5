"""What our `V2ModelServer` classes have in common."""

import asyncio
import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from mlrun.serving import V2ModelServer

from genai_serving.backends.base import Backend
from genai_serving.backends.loading import load_backend
from genai_serving.core.errors import ModelError, ServingError
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.deploy import graph
from genai_serving.hosts.mlrun.runtime import arguments, gateway, tracking
from genai_serving.hosts.mlrun.runtime.artifacts import artifact_folder
from genai_serving.hosts.mlrun.runtime.responses import error_response
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.v2.infer import predict
from genai_serving.protocols.v2.search_options import SearchOptions
from genai_serving.protocols.wire import as_serving_error
from genai_serving.service.model import Model
from genai_serving.service.records import Record
from genai_serving.service.registry import Service
from genai_serving.system.logs import show_log

# What MLRun itself passes, beyond the named arguments of `V2ModelServer`.
_STEP_ARGUMENTS = {"full_event", "graph_step", "model_endpoint_uid", "outputs"}

# Each waits on a model. They start on demand, and the models' queues bound how many do.
_waiters = ThreadPoolExecutor(4096, thread_name_prefix="genai-request")


class ModelServer(V2ModelServer):  # type: ignore[misc]
    backend: Backend
    # The gateway replaces it with the function's, which has the function's limits and metrics.
    served: Model
    _defaults = SearchOptions()

    def load_backend(self, settings_of: Callable[[dict[str, Any]], ModelSettings], **named: Any) -> None:
        show_log()
        given = self._params | named | {"model_path": self.model_path}
        # A user's subclass may read further arguments with `get_param`; here nothing would.
        unknown = self._params.keys() - arguments.SETTINGS - _STEP_ARGUMENTS
        if unknown and type(self).__base__ is ModelServer:
            raise ModelError(f"{', '.join(sorted(unknown))}: not supported")
        if arguments.is_artifact(given):
            model_file, extra_data = super().get_model()
            given |= self._params | {
                "model_path": str(artifact_folder(self.model_spec, model_file, extra_data))
            }
        backend = load_backend(settings_of(given))
        self.served, self.backend = Service().add(self.name, backend), backend

    def post_init(self, mode: str = "sync", **kwargs: Any) -> None:
        gateway.install(self.context.server)
        try:
            super().post_init(mode)
        except RuntimeError as failure:  # MLRun's wrapper says only that loading failed
            if isinstance(failure.__cause__, ModelError):
                raise ModelError(f"cannot load {self.name}: {failure.__cause__}") from None
            raise
        self._model_logger, self.initialized = tracking.logger_for(self, self.context), True

    def get_model(self, suffix: str = "") -> Any:
        """Once deployed, MLRun calls this on any `model_path`, and would fail on most."""
        return super().get_model(suffix) if str(self.model_path).startswith("store://") else (None, None)

    def do_event(self, event: Any, *args: Any, **kwargs: Any) -> Any:
        """Where something will await the reply, the work goes to a thread, so that requests overlap."""

        async def in_thread(event: Any) -> Any:
            return (await asyncio.get_running_loop().run_in_executor(_waiters, self._handle, event)).body

        if not graph.awaits_replies(self._params.get("graph_step")):
            return self._handle(event)
        event.body = in_thread(copy.copy(event))
        return event

    def validate(self, request: Any, operation: str) -> Any:
        """`predict` checks the fields, and names the one at fault."""
        return read_json(request)

    def predict(self, request: dict[str, Any]) -> list[Any]:
        records: list[Record] = []
        model = replace(self.served, observer=records.append)
        try:
            return blocking.wait_for(predict(model, request, self._defaults))
        except Exception as failure:
            raise as_serving_error(failure) from None
        finally:
            tracking.count_tokens(records)

    def _handle(self, event: Any) -> Any:
        try:
            return super().do_event(event)
        except ServingError as error:
            event.body = error_response(self.context, error)
            return event
