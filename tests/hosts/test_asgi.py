import json
import socket
import threading

import openai
import pytest
import uvicorn

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.hosts import local
from genai_serving.hosts.asgi import App
from genai_serving.service import Service
from genai_serving.settings import ModelSettings
from tests.support.spy import wait_until

ENDLESS = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8000}


@pytest.fixture(scope="module")
def served(smol):
    backend = OnnxBackend(ModelSettings(model=str(smol)))
    server = uvicorn.Server(
        uvicorn.Config(App.of(Service({"smol": backend})), lifespan="off", log_level="error")
    )
    with local.bind("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        wait_until(lambda: server.started)
        yield backend, listener.getsockname()
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slot(served, stream):
    backend, address = served
    body = json.dumps(ENDLESS | {"stream": stream, "ignore_eos": True})
    with socket.create_connection(address) as client:
        client.sendall(
            f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_until(lambda: backend.engine.scheduler.running)
    wait_until(lambda: not backend.engine.scheduler.running, seconds=5)


@pytest.mark.parametrize(("stream", "error"), [(False, openai.InternalServerError), (True, openai.APIError)])
def test_a_failure_in_the_engine_reaches_the_client(served, monkeypatch, stream, error):
    _, (host, port) = served
    with openai.OpenAI(base_url=f"http://{host}:{port}/v1", api_key="unused", max_retries=0) as client:
        with monkeypatch.context() as patch:
            patch.setattr("genai_serving.engine.sequence.Sequence.advance", lambda *_: 1 / 0)
            with pytest.raises(error, match="the engine failed"):
                list(client.chat.completions.create(**ENDLESS, stream=stream))
        assert client.chat.completions.create(**ENDLESS | {"max_tokens": 1}).usage.completion_tokens == 1
