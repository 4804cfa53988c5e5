import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.support.command import left_open
from tests.support.spy import wait_until

ENDLESS = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8000}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slots(server, model, stream):
    scheduler = server._service.model(model.replace("remote", "onnx")).backend.engine.scheduler
    with left_open(server.url, ENDLESS | {"model": model, "stream": stream, "ignore_eos": True, "n": 2}):
        wait_until(lambda: len(scheduler.running) == 2)
    wait_until(lambda: not scheduler.running, seconds=5)


@pytest.mark.parametrize(("stream", "error"), [(False, openai.InternalServerError), (True, openai.APIError)])
def test_a_failure_in_the_engine_reaches_the_client(chat, monkeypatch, stream, error):
    with monkeypatch.context() as patch:
        patch.setattr("genai_serving.engine.sequence.Sequence.advance", lambda *_: 1 / 0)
        with pytest.raises(error, match="the engine failed"):
            list(chat(stream=stream))
    assert chat(max_tokens=1).usage.completion_tokens == 1


def test_the_app_can_be_mounted(server):
    with TestClient(Starlette(routes=[Mount("/models", server.app)])) as client:
        assert "onnx" in client.get("/models/v2/models").json()["models"]
