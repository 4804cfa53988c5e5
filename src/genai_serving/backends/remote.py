"""A model behind another server's OpenAI API."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator
from typing import Any

import openai

from genai_serving.backends import upstream
from genai_serving.backends.base import Backend
from genai_serving.backends.remote_events import as_chat_body, remote_events
from genai_serving.core.errors import UpstreamError
from genai_serving.core.requests import Json, Request
from genai_serving.core.sampling import RANDOM_SEED
from genai_serving.core.settings import REMOTE_SCHEME, ModelSettings
from genai_serving.events import Event

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
_NOT_THE_API = "the remote model's reply is not that of the OpenAI API: check its base URL"


class RemoteBackend(Backend):
    kind = "a remote model"
    relays = takes_media = True

    def __init__(
        self,
        settings: ModelSettings,
        secrets: upstream.Secrets = os.environ.get,
        chat_defaults: Json | None = None,
    ) -> None:
        settings.allow_only({"secret_prefix"}, self.kind)
        self._model, self._prefix = settings.model.removeprefix(REMOTE_SCHEME), settings.secret_prefix
        self._secrets, self._chat_defaults = secrets, chat_defaults or {}
        # A client's connections belong to one event loop.
        self._clients: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}

    async def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        client = self._client()
        body = (self._chat_defaults if route == "/chat/completions" else {}) | body | {"model": self._model}
        if body.get("seed") == RANDOM_SEED:  # OpenAI would take it for a seed like any other
            del body["seed"]
        try:
            if not body.get("stream"):
                yield _whole(await client.post(route, body=body, cast_to=object), client.api_key)
                return
            stream: Any = await client.post(
                route, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            ending = _Ending()
            async with stream:
                async for event in stream:
                    yield ending.watch(event)
            ending.check()
        except openai.APIError as error:
            raise upstream.as_ours(error, client.api_key) from None
        except json.JSONDecodeError:
            raise UpstreamError(_NOT_THE_API) from None

    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        """For the `/v2` routes and RunPod's plain jobs, whose requests are not in OpenAI's form already."""
        return remote_events(self.relay, as_chat_body(request))

    def _client(self) -> openai.AsyncOpenAI:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {other: each for other, each in self._clients.items() if not other.is_closed()}
            self._clients[loop] = upstream.connect(self._prefix, self._secrets)
        return self._clients[loop]


class _Ending:
    """Whether a stream came to its end. One that a proxy or a crash has cut closes just as quietly."""

    def __init__(self) -> None:
        # For each choice, or for the one response.
        self._finished: dict[object, bool] = {}

    def watch(self, event: object) -> Json:
        if not isinstance(event, dict):
            raise UpstreamError(_NOT_THE_API)
        news = {
            choice.get("index") or 0: choice.get("finish_reason") for choice in event.get("choices") or []
        }
        if str(event.get("type")).startswith(("response.", "error")):
            news = {"response": event["type"] in _LAST_EVENTS}
        for key, ends in news.items():
            self._finished[key] = self._finished.get(key) or bool(ends)
        return event

    def check(self) -> None:
        if not self._finished:
            raise UpstreamError(_NOT_THE_API)
        if not all(self._finished.values()):
            raise UpstreamError("the remote model's stream ended before its answer did")


def _whole(reply: Any, key: str) -> Json:
    match reply:
        case {"choices": [_, *_]} | {"data": [_, *_]} | {"output": list()}:
            return dict(reply)
        case {"error": {"message": message} | str(message)}:  # some gateways give it with a 200
            raise upstream.said(message, key)
    raise UpstreamError(_NOT_THE_API)
