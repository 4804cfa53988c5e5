"""A function's generated handler behind our own HTTP server, in place of Nuclio's processor."""

import base64
import inspect
import logging
import os
import sys
import uuid
from types import ModuleType
from typing import Any

import nuclio_sdk
from mlrun.serving import serving_wrapper
from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from genai_serving.core.concurrency import as_stream
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.deploy.deployment import VOLUME_ENVIRONMENT
from genai_serving.hosts.mlrun.runtime import gateway
from genai_serving.protocols.wire import HttpCall
from genai_serving.service.registry import Service

_TRIGGER = nuclio_sdk.TriggerInfo("http", "http")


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
        exec(source, vars(self._module))
        self._module.init_context(self._context)
        # The key and the limits hold even in a function that has none of our classes.
        self._gateway = gateway.install(mlrun_compat.server_of(self._context))

    @classmethod
    def of(cls, function: Any) -> "Processor":
        plain = {
            each["name"]: each["value"]
            for each in function.to_dict()["spec"].get("env", [])
            if each.get("value")
        }
        environment = {name: value for name, value in plain.items() if VOLUME_ENVIRONMENT.get(name) != value}
        # A function with no file of its own gets only MLRun's handler, as it does from the API.
        source = base64.b64decode(function.spec.build.functionSourceCode or "").decode()
        return cls(
            source or inspect.getsource(serving_wrapper), mlrun_compat.serving_spec(function), environment
        )

    async def service(self) -> Service:
        return await self._gateway.loaded()

    async def close(self) -> None:
        await self._gateway.replica.end_graph()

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
        body, content_type = result.body, result.content_type
        if inspect.isgenerator(body) or inspect.isasyncgen(body):
            frames: Any = as_stream(*body) if inspect.isgenerator(body) else body
            return StreamingResponse(frames, result.status_code, result.headers, content_type)
        if isinstance(body, dict | list):
            body, content_type = to_json(body), "application/json"
        content = body if isinstance(body, bytes | None) else str(body)
        return Response(content, result.status_code, result.headers, content_type)
