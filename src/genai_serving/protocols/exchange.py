"""One request from its arrival to the end of its reply: its key, id, place in the queue and log line."""

import logging
import re
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from dataclasses import replace
from typing import Self

from genai_serving.core.errors import ClientLeftError, NotReadyError
from genai_serving.protocols.wire import HttpCall, Reply, Stream
from genai_serving.service.model import Model
from genai_serving.service.policy import Policy
from genai_serving.service.registry import Service

log = logging.getLogger("genai_serving.requests")

REQUEST_ID = "x-request-id"
HEALTH_PATHS = ("/health", "/v2/health/live", "/v2/health/ready")


def check_headers(policy: Policy, call: HttpCall) -> None:
    """All that can be refused before the body is read."""
    if call.method != "GET" or call.path.rstrip("/") not in HEALTH_PATHS:
        policy.check_key(call.headers)
    if (length := call.headers.get("content-length", "")).isdecimal():
        policy.check_size(int(length))


class Exchange:
    def __init__(self, service: Service, call: HttpCall) -> None:
        self._service, self._call = service, call
        offered = call.headers.get(REQUEST_ID, "")
        self.id = offered if re.fullmatch(r"[\w.-]{1,64}", offered, re.ASCII) else uuid.uuid4().hex
        self._model: Model | None = None
        self._place = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        """A failure ends the exchange. Otherwise its reply does."""
        if failure:
            self.end(
                getattr(failure, "status", 500) if isinstance(failure, Exception) else ClientLeftError.status
            )

    def check(self) -> None:
        check_headers(self._service.policy, self._call)
        if isinstance(self._call.body, bytes | str):
            self._service.policy.check_size(len(self._call.body))
        if self._service.closing:
            raise NotReadyError("the server is shutting down")

    def admit(self, name: str | None, characters: int) -> Model:
        """A place in the queue of the model of that name, until the exchange ends."""
        self._model = self._service.model(name)
        self._place.enter_context(self._model.queued(characters))
        return self._model

    async def answered(self, reply: Reply | Stream) -> Reply | Stream:
        """The reply with its id. A stream's exchange ends with its frames."""
        reply = replace(reply, headers={**reply.headers, REQUEST_ID: self.id})
        if isinstance(reply, Reply):
            self.end(reply.status)
            return reply
        # Once started, a generator is closed even if its host drops it.
        await anext(frames := self._frames(reply))
        return replace(reply, frames=frames)

    def end(self, status: int) -> None:
        self._place.close()
        call, seconds = self._call, time.monotonic() - self._call.arrived
        if self._model:
            self._model.meter.replied(status, seconds)
        is_probe = status == 200 and call.path in (*HEALTH_PATHS, "/metrics")
        log.log(
            logging.DEBUG if is_probe else logging.INFO,
            "id=%s request=%.200a model=%s status=%d seconds=%.3f",
            *(
                self.id,
                f"{call.method} {call.path}",
                self._model.name if self._model else "-",
                status,
                seconds,
            ),
        )

    async def _frames(self, stream: Stream) -> AsyncGenerator[bytes, None]:
        status = ClientLeftError.status
        try:
            async with aclosing(stream.frames) as frames:
                yield b""
                async for frame in frames:
                    yield frame
            status = stream.failures[0].status if stream.failures else 200
        finally:
            self.end(status)
