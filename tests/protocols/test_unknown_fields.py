"""What clients add to a request: bookkeeping, other servers' options, and slips."""

import httpx
import pytest

from genai_serving.core import known_options
from genai_serving.pipelines.tasks import TASKS
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.openai.completions import CompletionBody
from genai_serving.protocols.openai.options import Labels
from genai_serving.protocols.openai.responses_body import ResponsesBody
from genai_serving.protocols.v2.infer import Envelope

QUESTION = {"role": "user", "content": "What is the capital of France?"}
GREEDY = {"model": "onnx", "temperature": 0, "max_tokens": 8}
BODIES = {
    "/v1/chat/completions": GREEDY | {"messages": [QUESTION]},
    "/v1/completions": GREEDY | {"prompt": "Hi"},
    "/v1/responses": GREEDY | {"input": "Hi"},
    "/v1/embeddings": {"model": "minilm", "input": "Hi"},
    "/v2/models/onnx/generate": {"text_input": "Hi", "max_tokens": 1},
    "/v2/models/minilm/infer": {"inputs": ["Hi"]},
    "/tokenize": {"model": "onnx", "prompt": "Hi"},
}
BOOKKEEPING = {
    "keep_alive": "5m",
    "chat_id": "1",
    "cache_prompt": True,
    "store": True,
    "step": 3,
    "user_id": 7,
}
DOING_NOTHING = {
    "typical_p": 1.0,
    "mirostat": 0,
    "mirostat_tau": 5,
    "bad_words": [],
    "use_beam_search": False,
}


@pytest.fixture
def post(server):
    return lambda path="/v1/chat/completions", **more: httpx.post(server.url + path, json=BODIES[path] | more)


def text(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize("path", BODIES)
def test_on_every_route_bookkeeping_passes_and_an_option_does_not(post, path):
    assert post(path, **BOOKKEEPING, **DOING_NOTHING).status_code == 200
    for name, value in {"typical_p": 0.5, "mirostat": 2, "bad_words": ["a"], "options": {"seed": 1}}.items():
        assert post(path, **{name: value}).json()["error"]["message"] == f"{name}: not supported"


@pytest.mark.parametrize(
    "added",
    [
        {"messages": [QUESTION | {"id": "m1", "provider_specific_fields": {"refusal": None}, "context": {}}]},
        {"metadata": {"tags": ["a"], "depth": 1}, "tool_ids": [], "session_id": "1", "score": 1},
        {"reasoning_effort": "high"},
        {"enable_thinking": False},
        {"think": False},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_what_cannot_change_the_answer_does_not(post, added):
    assert text(post(**added)) == "The capital of France is Paris."


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ({"temprature": 1}, "temprature: not supported; did you mean temperature?"),
        ({"topP": 1}, "topP: not supported; did you mean top_p?"),
        ({"stpo": "."}, "stpo: not supported; did you mean stop?"),
        ({"repetion_penalty": 1}, "repetion_penalty: not supported; did you mean repetition_penalty?"),
        (
            {"messages": [{"role": "user", "contnet": "Hi"}]},
            "messages.0.contnet: not supported; did you mean content?",
        ),
        ({"messages": [QUESTION | {"images": ["..."]}]}, "messages.0.images: not supported"),
        (
            {"tools": [{"function": {"name": "f", "input_schema": {"a": 1}}}]},
            "tools.0.function.input_schema: not supported",
        ),
        ({"max_new_tokens": 5}, "max_new_tokens: not supported"),
        (
            {"repeat_penalty": 2, "repetition_penalty": 1},
            "repeat_penalty: differs from repetition_penalty, which is the same option",
        ),
    ],
)
def test_a_refusal_names_the_field(post, added, message):
    assert post(**added).json()["error"]["message"] == message


def test_repeat_penalty_is_repetition_penalty(post):
    assert text(post(repeat_penalty=3)) == text(post(repetition_penalty=3)) != text(post())


def test_only_the_first_few_names_are_logged_and_they_stay_text(post, caplog, monkeypatch):
    monkeypatch.setattr("genai_serving.core.body._logged", set())
    caplog.set_level("INFO", "genai_serving.core.body")
    assert text(post(**{f"x\n{number}{'y' * 500}": "secret" for number in range(1000)}))
    lines = [record.getMessage() for record in caplog.records if record.name == "genai_serving.core.body"]
    assert (len(lines), r"'x\n0yyy" in lines[0]) == (16, True)
    assert not any("\n" in line or "secret" in line or len(line) > 150 for line in lines)


def test_no_option_of_one_route_passes_for_bookkeeping_on_another():
    harmless = Labels.field_names() | {"prediction", "stream_options"}
    for body in (ChatBody, CompletionBody, ResponsesBody):
        assert not body.field_names() - harmless - known_options.REQUEST.keys()
    for task in TASKS.values():
        assert not task.schema.field_names() - {"image", "padding", "sequences"} - Envelope.known.keys()


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("/v1/completions", {"prompt": ["Hi", ""]}, "prompt.1"),
        ("/v1/completions", {"prompt": ["Hi", ""], "stream": True}, "prompt.1"),
        ("/v2/models/minilm/infer", {"inputs": ["Hi", "Hi", {"text": 1}]}, "inputs.2"),
        ("/v2/models/onnx/infer", {"inputs": ["word " * 9000, "Hi"]}, "inputs.0"),
        ("/v2/models/torch/infer", {"inputs": ["Hi", {"inputs": "Hi", "num_beams": 2}]}, "inputs.1"),
    ],
)
def test_a_refusal_of_one_input_says_which(server, path, body, place):
    response = httpx.post(server.url + path, json={"model": "onnx"} | body)
    assert (response.status_code, response.json()["error"]["message"].partition(":")[0]) == (400, place)
