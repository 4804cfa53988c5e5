import json

import httpx
import pytest

from genai_serving.protocols.v2.search_options import SearchOptions

FRANCE = "What is the capital of France?"


@pytest.fixture
def post(url):
    def send(body, path="/v2/models/smol/infer"):
        return httpx.post(
            url + path, content=body if isinstance(body, bytes) else json.dumps(body), timeout=60
        )

    return send


@pytest.mark.parametrize("operation", ["", "/", "/infer", "/predict"])
def test_every_form_of_input_is_answered_in_order(post, operation):
    messages = [{"role": "user", "content": "What is the capital of Spain?"}]
    inputs = [FRANCE, {"prompt": "What is the capital of Italy?"}, {"messages": messages}]
    body = {"id": "7", "inputs": inputs, "search_options": {"max_length": 50}}
    reply = post(body, f"/v2/models/smol{operation}").json()
    assert (reply["id"], reply["model_name"]) == ("7", "smol")
    for output, city in zip(reply["outputs"], ["Paris", "Rome", "Madrid"], strict=True):
        assert city in output["prediction"]
        assert output["prompt"].endswith("?<|im_end|>\n<|im_start|>assistant\n")


def test_an_input_overrides_the_requests_options(post):
    inputs = [FRANCE, {"prompt": FRANCE, "search_options": {"max_length": 39}}]
    outputs = post({"inputs": inputs, "search_options": {"max_length": 38}}).json()["outputs"]
    assert [output["prediction"] for output in outputs] == ["The", "The capital"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_saved_on_windows(post, encoding):
    body = json.dumps({"inputs": [FRANCE]}, indent=1).replace("\n", "\r\n").encode(encoding)
    assert "Paris" in post(body).json()["outputs"][0]["prediction"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "max_depth"),
        (b"[" * 900_000, "max_depth"),
        ([], "body: should be a JSON object"),
        ({}, "inputs: Field required"),
        ({"inputs": "Hi"}, "inputs: Input should be a valid list"),
        ({"inputs": ["Hi", 3]}, "inputs.1"),
        ({"inputs": [{}]}, "either prompt or messages"),
        ({"inputs": ["\ud83d"]}, "inputs.0.prompt"),
        ({"inputs": ["Hi"], "data_url": "file"}, "data_url: not supported"),
        ({"inputs": ["Hi"], "search_options": {"num_beams": 2}}, "num_beams"),
        ({"inputs": ["Hi"], "search_options": {"temperature": float("nan")}}, "temperature"),
        ({"inputs": ["Hi"], "search_options": {"max_length": 5}}, "max_length is 5"),
        ({"inputs": ["Hi", "word " * 9000]}, "context is 8192"),
        ({"inputs": ["word " * 300_000]}, "has at least"),
        ({"inputs": ["word " * 500_000]}, "max_prompt_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bodies_name_their_cause(post, body, cause):
    response = post(body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_routes(url, post):
    assert httpx.get(f"{url}/health").json() == {"status": "ok"}
    assert httpx.get(f"{url}/v2/models").json() == {"models": ["smol"]}
    assert httpx.get(f"{url}/v1/chat/completions").status_code == 405
    assert post({}, "/nowhere").status_code == 404
    unknown = post({"inputs": ["Hi"]}, "/v2/models/other/infer")
    assert (unknown.status_code, "'other'" in unknown.json()["error"]["message"]) == (404, True)


@pytest.mark.parametrize(
    ("defaults", "overrides", "temperature"),
    [
        ({}, {}, 0),
        ({"do_sample": True}, {}, 1),
        ({"do_sample": False}, {"temperature": 0.5}, 0.5),
        ({"temperature": 0.5}, {"do_sample": False}, 0),
        ({"temperature": 0.5}, {"max_length": 9}, 0.5),
        ({}, {"do_sample": False, "temperature": 0.5}, 0),
    ],
)
def test_when_search_options_sample(defaults, overrides, temperature):
    options = SearchOptions().under(SearchOptions(**defaults)).under(SearchOptions(**overrides))
    assert options.request([]).sampling.temperature == temperature
