"""The route table as an ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Self

from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from genai_serving.protocols.routes import respond
from genai_serving.protocols.wire import EVENT_STREAM, STREAM_HEADERS, Call, Stream
from genai_serving.service import Service


class App:
    def __init__(self, answer: Callable[[Call], Awaitable[Response]]) -> None:
        self._answer = answer

    @classmethod
    def of(cls, service: Service) -> Self:
        return cls(partial(_response, service))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # there is nothing to do at start-up or shutdown
            return
        request = Request(scope, receive)
        path = scope["path"].removeprefix(scope.get("root_path", ""))  # where the app is mounted
        try:
            call = Call(request.method, path, await request.body(), request.headers)
        except ClientDisconnect:
            return
        async with asyncio.TaskGroup() as tasks:
            answering = tasks.create_task(self._send(call, request, send))
            # After the body, the next message comes when the reply is complete or the client has left.
            await receive()
            answering.cancel()

    async def _send(self, call: Call, request: Request, send: Send) -> None:
        response = await self._answer(call)
        if isinstance(response, StreamingResponse):
            async with aclosing(response.body_iterator):  # type: ignore[type-var]
                await response.stream_response(send)
        else:
            await response(request.scope, request.receive, send)


async def _response(service: Service, call: Call) -> Response:
    reply = await respond(service, call)
    if isinstance(reply, Stream):
        return StreamingResponse(reply.frames, headers=STREAM_HEADERS, media_type=EVENT_STREAM)
    return Response(to_json(reply.body), reply.status, reply.headers, "application/json")
