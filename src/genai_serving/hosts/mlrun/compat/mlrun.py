"""MLRun's private names."""

import logging
from collections.abc import Callable
from typing import Any

from mlrun.db.factory import RunDBFactory
from mlrun.serving import ModelRouter
from mlrun.serving.v2_serving import _ModelLogPusher

LogPusher: Any = _ModelLogPusher


def object_of(step: Any) -> Any:
    """The instance of a step's class. None for a function, or a step that runs in another function."""
    return getattr(step, "_object", None)


def wrap_handler(step: Any, wrap: Callable[[Any], Any]) -> None:
    """For a graph that calls its steps itself. An asynchronous flow has taken the handler already."""
    step._handler = wrap(step._handler)


def paths_of(model: Any) -> tuple[Any, Any]:
    """The `input_path` and the `result_path` of a router or a model."""
    return getattr(model, "_input_path", None), getattr(model, "_result_path", None)


def source_of(graph: Any) -> Any:
    """The storey step that feeds an asynchronous flow. None for other graphs."""
    return getattr(graph, "_async_flow", None)


def secrets_of(server: Any) -> Any:
    """Those that the function was given with `with_secrets`."""
    return server._secrets


def server_of(nuclio_context: Any) -> Any:
    return nuclio_context._server


def serving_spec(function: Any) -> str:
    return str(function._get_serving_spec())


def arguments_of(model_server: Any) -> dict[str, Any]:
    """Those that its class does not name."""
    return dict(model_server._params)


def load_artifacts(model: Any) -> None:
    model._load_artifacts()


def set_model_logger(model_server: Any, logger: Any) -> None:
    model_server._model_logger = logger


def runner_metadata(event: Any) -> dict[str, Any]:
    """What a `ModelRunnerStep` has noted on the event, such as `inputs` and `selected_models`."""
    metadata: dict[str, Any] = getattr(event, "_metadata", {})
    return metadata


def picks_one_route(router: Any) -> bool:
    return getattr(type(router), "_handle_event", None) is ModelRouter._handle_event


def stop_asking_about_monitoring(router: Any) -> None:
    """Until this is settled, a router asks the MLRun API on the request path."""
    router._background_task_current_state = "failed"


def standard_logger(logger: Any) -> logging.Logger:
    """Behind MLRun's logger, or behind Nuclio's where MLRun uses that in its place."""
    standard: logging.Logger = logger._logger
    return standard


def replace_nop_db(with_class: type) -> None:
    """From now on, that is MLRun's database wherever there is no API."""
    factory = RunDBFactory()
    if factory._rundb_container.nop.provides is not with_class:
        factory._rundb_container.nop.set_provides(with_class)
        if isinstance(factory._run_db, with_class.__base__ or ()):  # projects and functions hold on to it
            factory._run_db.__class__ = with_class


def secret_reader(provider: Any) -> Callable[[str], object]:
    reader: Callable[[str], object] = provider._get_secret_or_env
    return reader
