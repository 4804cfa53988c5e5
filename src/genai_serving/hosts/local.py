"""A server process of our own."""

import asyncio
import gc
import ipaddress
import logging
import resource
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from genai_serving.core.errors import ServingError
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts.asgi import App
from genai_serving.protocols.examples import example
from genai_serving.service.policy import Policy
from genai_serving.service.registry import Service
from genai_serving.system import extras

log = logging.getLogger(__name__)

_BACKLOG = 2048
# The kernel drops a client that takes none of its reply for this long.
_UNREAD_MILLISECONDS = 120_000


def bind(host: str, port: int, policy: Policy) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once. Nothing connects yet."""
    with ExitStack() as on_failure:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = on_failure.enter_context(socket.socket(family, proto=socket.IPPROTO_TCP))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            raise ServingError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            policy.check_exposure(host, "give an API key, or allow-unauthenticated")
        on_failure.pop_all()
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # connections inherit it
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


def listen(listener: socket.socket) -> str:
    listener.listen(_BACKLOG)
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(app: App, **options: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, lifespan="off", ws="none", interface="asgi3", backlog=_BACKLOG, **options)
    )


def serve_models(models: dict[str, ModelSettings], policy: Policy, listener: socket.socket) -> None:
    service = Service(policy).load(models)
    uvloop.run(_serve(App.of(service), service, listener))


def serve_project(
    folder: Path,
    function_name: str | None,
    more_models: dict[str, ModelSettings],
    policy: Policy,
    listener: socket.socket,
) -> None:
    """Only the fields of `policy` that are set override the project's."""
    extras.require("mlrun", "--project")
    from genai_serving.hosts.mlrun.deploy.deployment import set_policy
    from genai_serving.hosts.mlrun.deploy.folder import load_function
    from genai_serving.hosts.mlrun.processor import Processor

    entries = {name: each.model_dump(exclude_unset=True) for name, each in more_models.items()}
    function = load_function(folder, function_name, entries)
    # `bind` has judged the address.
    set_policy(function, policy.model_dump(exclude_unset=True) | {"allow_unauthenticated": True})

    async def start() -> None:
        processor = Processor.of(function)
        try:
            service = await processor.service()
            await _serve(App(processor.answer, service.policy), service, listener)
        finally:
            with suppress(asyncio.CancelledError):  # Ctrl-C has left one pending
                await asyncio.sleep(0)
            await processor.close()

    uvloop.run(start())


async def _serve(app: App, service: Service, listener: socket.socket) -> None:
    url = listen(listener)
    log.info("Serving %s at %s", ", ".join(service.models) or "the graph", url)
    log.info("Try it: %s", example(service, url))
    _allow_many_connections()
    gc.freeze()  # a full collection would walk every library's objects, while all requests wait
    await http_server(app, log_level="warning").serve([listener])


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files would drop clients that should get a 429."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
