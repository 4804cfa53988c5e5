"""A server inside another program, such as a trainer."""

import asyncio
import gc
import threading
from collections.abc import AsyncGenerator
from typing import Any, Self

import uvicorn

from genai_serving.backends.remote_events import remote_events
from genai_serving.core.errors import ServingError, validated
from genai_serving.core.requests import Message
from genai_serving.core.settings import named_model
from genai_serving.events import Completion, Event, collect
from genai_serving.hosts import local
from genai_serving.hosts.asgi import App
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.openai.completions import CompletionBody
from genai_serving.service.policy import Policy
from genai_serving.service.registry import Service

_GRACE_SECONDS = 5
_STEP_SECONDS = 60


class Server:
    """Usable from any thread or event loop. It installs no signal handlers and leaves logging alone."""

    def __init__(self, model: str | None = None, *, name: str | None = None, **settings: Any) -> None:
        self._service = Service(Policy.take_from(settings))
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None
        self.app = App.of(self._service)
        self.url: str | None = None
        if model or name or settings:
            self.load(model or "", name=name, **settings)

    def load(self, model: str, *, name: str | None = None, **settings: Any) -> None:
        """Add a model, or replace the one of that name. Requests in flight finish on the old one."""
        self._service.load(named_model(model, name, settings))

    def start(self, host: str = "127.0.0.1", port: int = 0, *, allow_unauthenticated: bool = False) -> str:
        """Serve over HTTP, in a thread of its own. Returns the URL, which takes connections at once."""
        if self._running:
            raise ServingError(f"already serving at {self.url}")
        allowed = {"allow_unauthenticated": True} if allow_unauthenticated else {}
        listener = local.bind(host, port, self._service.policy.model_copy(update=allowed))
        self.url = local.listen(listener)
        server = local.http_server(self.app, log_config=None, log_level=None, access_log=False)
        thread = threading.Thread(
            target=lambda: asyncio.run(server.serve([listener])), name="genai-server", daemon=True
        )
        thread.start()
        self._running = server, thread
        return self.url

    def stop(self) -> None:
        """Give requests in flight a few seconds, then release the port and the models."""
        if self._running:
            server, thread = self._running
            server.should_exit = True
            thread.join(_GRACE_SECONDS)
            for connection in list(server.server_state.connections):
                connection.loop.call_soon_threadsafe(connection.transport.abort)
            thread.join()
        self._running = self.url = None
        while self._service.models:
            self._service.models.popitem()[1].backend.wait_until_idle(_STEP_SECONDS)
        gc.collect()

    def stream(self, prompt: str | list[int] | list[Message], **options: Any) -> AsyncGenerator[Event, None]:
        """Without HTTP. Messages take a chat completion's options, and other prompts a completion's."""
        model = self._service.model(options.pop("model", None))
        is_chat = isinstance(prompt, list) and prompt and isinstance(prompt[0], dict)
        if model.backend.relays:
            return remote_events(model.relay, options | {"messages" if is_chat else "prompt": prompt})
        defaults = model.backend.sampling_defaults
        if is_chat:
            chat = validated(ChatBody, options | {"messages": prompt})
            return model.generate(chat.inherit(defaults).chat_request())
        (request,) = validated(CompletionBody, options | {"prompt": [prompt]}).inherit(defaults).requests()
        return model.generate(request)

    async def generate(self, prompt: str | list[int] | list[Message], **options: Any) -> Completion:
        return await collect(self.stream(prompt, **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
