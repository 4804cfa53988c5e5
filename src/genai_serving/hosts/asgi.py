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

from genai_serving.core.errors import StalledError, TooLargeError, UnauthorisedError
from genai_serving.hosts.uploads import Uploads
from genai_serving.protocols.exchange import check_headers
from genai_serving.protocols.routes import respond
from genai_serving.protocols.wire import EVENT_STREAM, HttpCall, Reply, Stream
from genai_serving.service.policy import MB, Policy
from genai_serving.service.registry import Service

# A request that passes its deadline is told so. A client that has not read even that by now is cut off.
_GRACE_SECONDS = 2


class App:
    def __init__(self, answer: Callable[[HttpCall], Awaitable[Response]], policy: Policy) -> None:
        self._answer, self._policy = answer, policy
        self._uploads = Uploads()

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
                try:
                    call = replace(call, body=await self._body(call, request))
                except StalledError as error:
                    await _as_response(Reply.of(error))(scope, receive, send)
                    return
                async with asyncio.TaskGroup() as tasks:
                    answering = tasks.create_task(self._send(call, request, send))
                    # This also comes when the reply is complete.
                    while (await receive())["type"] != "http.disconnect":
                        pass
                    answering.cancel()

    async def _body(self, call: HttpCall, request: Request) -> bytes:
        """No more of it than the core needs in order to refuse the request."""
        body = bytearray()
        with suppress(UnauthorisedError, TooLargeError):
            check_headers(self._policy, call)
            async with AsyncExitStack() as stack:
                async for piece in request.stream():
                    if len(body) <= MB < len(body) + len(piece):
                        progress = await stack.enter_async_context(self._uploads.turn())
                    body += piece
                    self._policy.check_size(len(body))
                    if len(body) > MB:
                        progress(len(body))
        return bytes(body)

    async def _send(self, call: HttpCall, request: Request, send: Send) -> None:
        response = await self._answer(call)
        if isinstance(response, StreamingResponse):
            async with aclosing(response.body_iterator):  # type: ignore[type-var]
                await response.stream_response(send)
        else:
            await response(request.scope, request.receive, send)


async def _response(service: Service, call: HttpCall) -> Response:
    return _as_response(await respond(service, call))


def _as_response(reply: Reply | Stream) -> Response:
    if isinstance(reply, Stream):
        return StreamingResponse(reply.frames, headers=reply.headers, media_type=EVENT_STREAM)
    return Response(reply.content, reply.status, reply.headers, reply.content_type)
