"""A server process of our own."""

import asyncio
import logging
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from genai_serving import extras
from genai_serving.errors import ServingError
from genai_serving.hosts.asgi import App
from genai_serving.service import Service
from genai_serving.settings import ModelSettings

log = logging.getLogger(__name__)

_BACKLOG = 2048


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once. Nothing connects yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ServingError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener


def listen(listener: socket.socket) -> str:
    listener.listen(_BACKLOG)
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(app: App, **options: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, lifespan="off", ws="none", interface="asgi3", backlog=_BACKLOG, **options)
    )


def serve_models(models: dict[str, ModelSettings], listener: socket.socket) -> None:
    uvloop.run(_serve(App.of(Service.load(models)), models, listener))


def serve_project(folder: Path, more_models: dict[str, ModelSettings], listener: socket.socket) -> None:
    extras.require("mlrun", "--project")
    from genai_serving.hosts.mlrun.nuclio import Processor, load_function

    entries = {name: each.model_dump(exclude_unset=True) for name, each in more_models.items()}
    function = load_function(folder, entries)

    async def start() -> None:
        processor = Processor.of(function)
        try:
            await _serve(App(processor.answer), processor.models, listener)
        finally:
            with suppress(asyncio.CancelledError):  # Ctrl-C has left one pending
                await asyncio.sleep(0)
            await processor.close()

    uvloop.run(start())


async def _serve(app: App, models: Iterable[str], listener: socket.socket) -> None:
    log.info("Serving %s at %s", ", ".join(models), listen(listener))
    await http_server(app, log_level="warning").serve([listener])
