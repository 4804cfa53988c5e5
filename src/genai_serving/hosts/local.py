"""A server process of our own."""

import importlib.util
import logging
import socket
from collections.abc import Iterable
from pathlib import Path

import uvicorn
import uvloop

from genai_serving.backends.loading import load_backend
from genai_serving.errors import ServingError
from genai_serving.hosts.asgi import App
from genai_serving.service import Service
from genai_serving.settings import ModelSettings

log = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once. Nothing connects yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ServingError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener


def serve_models(models: dict[str, ModelSettings], listener: socket.socket) -> None:
    backends = {name: load_backend(settings) for name, settings in models.items()}
    service = Service(backends, aliases={settings.model: name for name, settings in models.items()})
    uvloop.run(_serve(App.of(service), models, listener))


def serve_project(folder: Path, more_models: dict[str, ModelSettings], listener: socket.socket) -> None:
    if not importlib.util.find_spec("mlrun"):
        raise ServingError("--project needs the extra [mlrun]: in the checkout, pip install '.[mlrun]'")
    from genai_serving.hosts.mlrun.nuclio import Processor, load_function

    async def start() -> None:
        processor = Processor.of(function)
        await _serve(App(processor.answer), processor.models, listener)

    function = load_function(
        folder, {name: each.model_dump(exclude_unset=True) for name, each in more_models.items()}
    )
    uvloop.run(start())


async def _serve(app: App, models: Iterable[str], listener: socket.socket) -> None:
    listener.listen()
    host, port = listener.getsockname()[:2]
    log.info("Serving %s at http://%s:%d", ", ".join(models), f"[{host}]" if ":" in host else host, port)
    config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning")
    await uvicorn.Server(config).serve([listener])
