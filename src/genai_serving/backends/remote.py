"""A model behind another server's OpenAI API."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import openai

from genai_serving.backends.base import Backend
from genai_serving.errors import NO_RETRY, InvalidRequestError, UpstreamError
from genai_serving.events import Delta, Event, Started, Text, Usage
from genai_serving.generation import Chat, Json, Request
from genai_serving.settings import REMOTE_SCHEME, ModelSettings

Secrets = Callable[[str], str | None]

_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")


class RemoteBackend(Backend):
    kind = "a remote model"
    relays = takes_media = True

    def __init__(
        self, settings: ModelSettings, secrets: Secrets = os.environ.get, chat_defaults: Json | None = None
    ) -> None:
        settings.allow_only({"secret_prefix"}, self.kind)
        self._model, self._prefix = settings.model.removeprefix(REMOTE_SCHEME), settings.secret_prefix
        self._secrets, self._chat_defaults = secrets, chat_defaults or {}
        # A client's connections belong to one event loop.
        self._clients: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}

    async def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        client = self._client()
        body = (self._chat_defaults if route == "/chat/completions" else {}) | body | {"model": self._model}
        try:
            if not body.get("stream"):
                yield _checked(await client.post(route, body=body, cast_to=object))
                return
            stream: Any = await client.post(
                route, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            async with stream:
                async for event in stream:
                    yield _checked(event)
        except openai.APIError as error:
            raise _as_ours(error, client.api_key) from None

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        """For the `/v2` routes, whose requests are not in OpenAI's form already."""
        usage, prompt = Usage(), request.prompt
        assert isinstance(prompt, Chat)
        body = {"messages": prompt.messages, "stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(self.relay("/chat/completions", body | _options(request))) as chunks:
            first = True
            async for chunk in chunks:
                if first:
                    first = False
                    yield Started(prompt.messages[-1]["content"], [])
                usage = Usage.of(chunk) or usage
                for choice in chunk.get("choices", []):
                    text = Text(choice["delta"].get("content") or "")
                    yield Delta(choice["index"], [text], finish_reason=choice.get("finish_reason"))
        yield usage

    def _client(self) -> openai.AsyncOpenAI:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            if not (key := self._secret("API_KEY")):
                raise UpstreamError(
                    f"this model needs the MLRun secret or environment variable {self._prefix}_API_KEY",
                    status=503,
                    headers=NO_RETRY,
                )
            self._clients = {other: each for other, each in self._clients.items() if not other.is_closed()}
            self._clients[loop] = openai.AsyncOpenAI(
                api_key=key,
                # Left unset, the client would send this key to whatever OPENAI_BASE_URL names.
                base_url=self._secret("BASE_URL") or "https://api.openai.com/v1",
                organization=self._secret("ORG_ID") or None,
                project=self._secret("PROJECT_ID") or None,
                timeout=float(self._secret("TIMEOUT") or 600),
                # The caller gets the status, and its own client decides whether to try again.
                max_retries=int(self._secret("MAX_RETRIES") or 0),
            )
        return self._clients[loop]

    def _secret(self, name: str) -> str:
        """Stripped, since a secret that was made from a file ends in a newline."""
        return (self._secrets(f"{self._prefix}_{name}") or "").strip()


def _options(request: Request) -> Json:
    """Only what differs from the defaults, since OpenAI itself knows few of these."""
    if request.max_length or request.min_length:
        raise InvalidRequestError("max_length and min_length: not supported for a remote model")
    sampling = request.sampling.model_dump(exclude_defaults=True)
    limits = {
        "max_completion_tokens": request.max_tokens,
        "min_tokens": request.min_tokens,
        "stop": request.stop,
    }
    return sampling | {name: value for name, value in limits.items() if value}


def _checked(reply: object) -> Json:
    if not isinstance(reply, dict):
        raise UpstreamError("the remote model did not answer in JSON: check its base URL")
    return reply


def _as_ours(error: openai.APIError, key: str) -> UpstreamError:
    if isinstance(error, openai.APITimeoutError):
        return UpstreamError("the remote model timed out", status=504)
    if isinstance(error, openai.APIConnectionError):
        return UpstreamError("the remote model cannot be reached")
    message = error.body.get("message") if isinstance(error.body, dict) else None
    failure = UpstreamError(f"the remote model says: {message or error.message}".replace(key, "[key]"))
    failure.kind, failure.code = error.type or failure.kind, error.code
    if isinstance(error, openai.APIStatusError):
        headers = error.response.headers
        failure.status = error.status_code
        failure.headers = {name: headers[name] for name in _RETRY_HEADERS if name in headers}
        if failure.status == 401:  # OpenAI's own message quotes both ends of the key
            failure.args = ("the remote model refuses this server's key",)
    return failure
