"""A function's generated handler behind our own HTTP server, in place of Nuclio's processor."""

import base64
import inspect
import logging
import os
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import mlrun
import nuclio_sdk
from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from genai_serving.core.errors import ModelError
from genai_serving.core.requests import Json
from genai_serving.hosts.mlrun.deploy.deployment import VOLUME_ENVIRONMENT
from genai_serving.hosts.mlrun.deploy.parameters import check_file
from genai_serving.hosts.mlrun.deploy.project import FUNCTION
from genai_serving.hosts.mlrun.runtime.termination import end_graph
from genai_serving.protocols.wire import HttpCall
from genai_serving.service.registry import Service

_TRIGGER = nuclio_sdk.TriggerInfo("http", "http")


def load_function(folder: Path, more_models: dict[str, Json]) -> Any:
    if not (folder / "project.yaml").is_file():
        raise ModelError(f"{folder} has no project.yaml")
    mlrun.utils.logger.set_logger_level("ERROR")
    check_file(folder / "project.yaml")  # before MLRun, which has only a traceback for some mistakes
    try:
        project = mlrun.load_project(str(folder.absolute()), save=False, run_setup=False)
    except ValueError as error:  # such as a name that MLRun does not allow
        raise ModelError(f"{folder / 'project.yaml'}: {error}") from None
    if isinstance(listed := project.get_param("models") or {}, dict):
        project.spec.params["models"] = listed | more_models
    return project.setup(save=False).get_function(FUNCTION)


class Processor:
    """Make it inside the event loop that will call it, since the graph starts running there."""

    def __init__(self, source: str, serving_spec: str, environment: dict[str, str]) -> None:
        os.environ.update(environment | {"SERVING_SPEC_ENV": serving_spec})
        logger = nuclio_sdk.Logger(level=logging.WARNING)
        logger.set_handler("default", sys.stderr, nuclio_sdk.logger.HumanReadableFormatter())
        # The SDK ignores the level above.
        logging.getLogger("nuclio_sdk").handlers[0].setLevel(logging.WARNING)
        self._context = nuclio_sdk.Context(logger=logger, worker_id=0, trigger=_TRIGGER)
        self._module = sys.modules["nuclio_function"] = ModuleType("nuclio_function")
        exec(base64.b64decode(source), vars(self._module))
        self._module.init_context(self._context)

    @classmethod
    def of(cls, function: Any) -> "Processor":
        plain = {
            each["name"]: each["value"]
            for each in function.to_dict()["spec"].get("env", [])
            if each.get("value")
        }
        environment = {name: value for name, value in plain.items() if VOLUME_ENVIRONMENT.get(name) != value}
        return cls(function.spec.build.functionSourceCode, function._get_serving_spec(), environment)

    @property
    def service(self) -> Service:
        service: Service = self._context._server.run.inventory.service()
        return service

    async def close(self) -> None:
        await end_graph(self._context._server)

    async def answer(self, call: HttpCall) -> Response:
        event = nuclio_sdk.Event(
            *(call.body, call.headers.get("content-type", ""), _TRIGGER),
            headers=dict(call.headers),
            method=call.method,
            path=call.path,
            _id=uuid.uuid4().hex,
        )
        result = await self._module.handler(self._context, event)
        if not isinstance(result, nuclio_sdk.Response):
            result = nuclio_sdk.Response(body=result)
        if isinstance(result.body, dict | list):
            result.body, result.content_type = to_json(result.body), "application/json"
        kind = StreamingResponse if inspect.isasyncgen(result.body) else Response
        return kind(result.body, result.status_code, result.headers, result.content_type)
