import json

import httpx
import pytest

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=60) as http:
        yield http


def test_health_and_metadata(http, model):
    for path in ("/v2/health/live", "/v2/health/ready", f"/v2/models/{model}/ready"):
        assert http.get(path).status_code == 200
    assert "generate" in http.get("/v2").json()["extensions"]
    assert http.get(f"/v2/models/{model}").json()["inputs"][0]["datatype"] == "BYTES"
    assert http.get("/v2/models/other/ready").status_code == 404


def test_generate_and_its_stream(http, model):
    body = {"id": "7", "text_input": QUESTION, "parameters": {"temperature": 0}}
    assert http.post(f"/v2/models/{model}/generate", json=body).json() == {
        "id": "7",
        "model_name": model,
        "text_output": ANSWER,
    }
    frames = http.post(f"/v2/models/{model}/generate_stream", json=body | {"max_new_tokens": 3}).text.split(
        "\n\n"
    )
    assert [json.loads(frame[6:])["text_output"] for frame in frames if frame] == ["The", " capital", " of"]
    assert http.post(f"/v2/models/{model}/generate_stream", json=body | {"best_of": 2}).status_code == 400


def test_bytes_tensors(http, model):
    tensor = {"name": "text_input", "datatype": "BYTES", "shape": [2, 1], "data": [[QUESTION], [QUESTION]]}
    reply = http.post(
        f"/v2/models/{model}/infer", json={"inputs": [tensor], "parameters": {"temperature": 0}}
    )
    assert reply.json()["outputs"] == [
        {"name": "text_output", "datatype": "BYTES", "shape": [2], "data": [ANSWER] * 2}
    ]
    assert (
        "datatype"
        in http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor | {"datatype": "FP32"}]}).text
    )
