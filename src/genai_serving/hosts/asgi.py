"""The route table as an ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from genai_serving.core.errors import ServingError
from genai_serving.protocols.exchange import check_headers
from genai_serving.protocols.routes import respond
from genai_serving.protocols.wire import EVENT_STREAM, HttpCall, Stream
from genai_serving.service.policy import MB, Policy
from genai_serving.service.registry import Service

# Bodies of over a MiB that are read at once. The others wait in their sockets.
_UPLOADS = 8
# A request that passes its deadline is told so. A client that has not read even that by now is cut off.
_GRACE_SECONDS = 2


class App:
    def __init__(self, answer: Callable[[HttpCall], Awaitable[Response]], policy: Policy) -> None:
        self._answer, self._policy = answer, policy
        self._uploads = asyncio.Semaphore(_UPLOADS)

    @classmethod
    def of(cls, service: Service) -> Self:
        return cls(partial(_response, service), service.policy)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # there is nothing to do at start-up or shutdown
            return
        request = Request(scope, receive)
        path = scope["path"].removeprefix(scope.get("root_path", ""))  # where the app is mounted
        call = HttpCall(request.method, path, b"", request.headers)
        with suppress(ClientDisconnect, TimeoutError):
            async with asyncio.timeout(self._policy.max_seconds + _GRACE_SECONDS):
                call = replace(call, body=await self._body(call, request))
                async with asyncio.TaskGroup() as tasks:
                    answering = tasks.create_task(self._send(call, request, send))
                    # This also comes when the reply is complete.
                    while (await receive())["type"] != "http.disconnect":
                        pass
                    answering.cancel()

    async def _body(self, call: HttpCall, request: Request) -> bytes:
        """No more of it than the core needs in order to refuse the request."""
        body = bytearray()
        with suppress(ServingError):
            check_headers(self._policy, call)
            async with AsyncExitStack() as turn:
                async for piece in request.stream():
                    if len(body) <= MB < len(body) + len(piece):
                        await turn.enter_async_context(self._uploads)
                    body += piece
                    self._policy.check_size(len(body))
        return bytes(body)

    async def _send(self, call: HttpCall, request: Request, send: Send) -> None:
        response = await self._answer(call)
        if isinstance(response, StreamingResponse):
            async with aclosing(response.body_iterator):  # type: ignore[type-var]
                await response.stream_response(send)
        else:
            await response(request.scope, request.receive, send)


async def _response(service: Service, call: HttpCall) -> Response:
    reply = await respond(service, call)
    if isinstance(reply, Stream):
        return StreamingResponse(reply.frames, headers=reply.headers, media_type=EVENT_STREAM)
    return Response(reply.content, reply.status, reply.headers, reply.content_type)
