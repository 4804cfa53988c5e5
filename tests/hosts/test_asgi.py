import httpx
import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from genai_serving.server import Server
from tests.support.command import left_open
from tests.support.spy import wait_until

ENDLESS = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8000}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slots(server, model, stream):
    scheduler = server._service.model(model.replace("remote", "onnx")).backend.engine.scheduler
    with left_open(server.url, ENDLESS | {"model": model, "stream": stream, "ignore_eos": True, "n": 2}):
        wait_until(lambda: len(scheduler.seats.running) == 2)
    wait_until(lambda: not scheduler.seats.running, seconds=5)


@pytest.mark.parametrize(("stream", "error"), [(False, openai.InternalServerError), (True, openai.APIError)])
def test_a_failure_in_the_engine_reaches_the_client(chat, monkeypatch, stream, error):
    with monkeypatch.context() as patch:
        patch.setattr("genai_serving.engine.sequence.Sequence.advance", lambda *_: 1 / 0)
        with pytest.raises(error, match="failed to run"):
            list(chat(stream=stream))
    assert chat(max_tokens=1).usage.completion_tokens == 1


def test_the_app_can_be_mounted(server):
    with TestClient(Starlette(routes=[Mount("/models", server.app)])) as client:
        assert "onnx" in client.get("/models/v2/models").json()["models"]


def test_a_dead_engine_fails_its_requests_and_the_health_check(smol, monkeypatch, caplog):
    with Server(smol, name="smol") as server, httpx.Client(base_url=server.start()) as client:
        assert client.get("/health").status_code == 200
        monkeypatch.setattr("genai_serving.engine.scheduler.Scheduler.schedule", lambda _: {}["a prompt"])
        for _ in range(2):
            assert client.post("/v1/chat/completions", json=ENDLESS).status_code == 503
        assert client.get("/health").status_code == client.get("/v2/models/smol/ready").status_code == 503
    assert "The engine failed with KeyError" in caplog.text
    assert "a prompt" not in caplog.text
