"""The same requests through every host. Ray's own tests are here too, to share one cluster."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import openai
import pytest

from genai_serving.core.errors import ModelError
from genai_serving.ray import application
from genai_serving.server import Server
from tests.support.command import left_open, serving
from tests.support.project import copy_project, on_mlrun
from tests.support.senders import over_http, through_mock, through_runpod
from tests.support.spy import wait_until

CHAT = {
    "model": "smol",
    "messages": [{"role": "user", "content": "Name a colour."}],
    "seed": 1,
    "max_tokens": 12,
    "cache_salt": "hosts",
}
TOOL = {"type": "function", "function": {"name": "clock"}}
REQUESTS = [
    ("/v1/models", None),
    ("/v1/chat/completions", CHAT | {"n": 2, "return_token_ids": True}),
    ("/v1/chat/completions", CHAT | {"stream": True}),
    ("/v1/chat/completions", CHAT | {"tools": [TOOL], "tool_choice": TOOL, "max_tokens": 40}),
    ("/v1/completions", {"model": "smol", "prompt": "Größe 🦩", "temperature": 0, "echo": True}),
    ("/v1/responses", {"model": "smol", "input": "Hi", "temperature": 0, "max_output_tokens": 5}),
    ("/tokenize", {"model": "smol", "prompt": "Hi"}),
    ("/v2/models/smol/infer", {"inputs": ["Hi"], "search_options": {"max_length": 40}}),
    ("/v2/models/smol/generate", {"text_input": "Hi", "seed": 1, "max_tokens": 5}),
    ("/v1/embeddings", {"model": "smol", "input": "Hi"}),
    ("/v1/chat/completions", CHAT | {"model": "other"}),
    ("/v1/chat/completions", CHAT | {"top_p": 7, "stream": True}),
]
VARYING = {"id", "created", "created_at", "timestamp", "cached_tokens"}


def comparable(status, text):
    def read(text):
        return json.loads(text, object_hook=lambda data: {k: v for k, v in data.items() if k not in VARYING})

    if status != 200:
        return status, read(text).get("error", read(text))["message"]
    if not text.startswith("data: "):
        return read(text)
    *frames, done = text.strip().split("\n\n")
    # Where speculation guesses right, one chunk has several tokens.
    return "".join(read(frame[6:])["choices"][0]["delta"].get("content", "") for frame in frames), done


@pytest.fixture(params=["embedded", on_mlrun("project"), on_mlrun("mock"), "runpod", "ray"])
def send(request, tmp_path, smol):
    project = copy_project(tmp_path, models={"smol": str(smol)})
    with ExitStack() as stack:
        match request.param:
            case "embedded":
                yield over_http(stack.enter_context(Server(smol, name="smol")).start())
            case "project":
                yield over_http(stack.enter_context(serving("--project", project))[0])
            case "mock":
                import mlrun

                yield through_mock(
                    mlrun.load_project(str(project)).get_function("genai-serving").to_mock_server()
                )
            case "runpod":
                yield through_runpod(request.getfixturevalue("runpod"))
            case "ray":
                yield over_http(request.getfixturevalue("ray").serve)


@pytest.fixture(scope="module")
def expected(url):
    replies = [over_http(url)(*request) for request in REQUESTS]
    assert [status for status, _ in replies] == [200] * 9 + [501, 404, 400]
    return [comparable(*reply) for reply in replies]


def test_replies_agree_with_the_plain_servers(send, expected):
    assert [comparable(*send(*request)) for request in REQUESTS] == expected


def test_a_ray_application_needs_a_key_or_leave_to_be_open():
    with pytest.raises(ModelError, match="give api_key, or allow_unauthenticated=True"):
        application("any")
    assert application("any", api_key="sk-secret")


def test_a_ray_actor_serves_the_openai_client_with_token_ids(ray):
    with openai.OpenAI(base_url=f"{ray.actor}/v1", api_key="ray-key") as client:
        reply = client.chat.completions.create(model="policy", messages=CHAT["messages"], max_tokens=5)
    assert len(reply.prompt_token_ids) == reply.usage.prompt_tokens
    assert len(reply.choices[0].token_ids) == reply.usage.completion_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_ray_replica_keeps_to_its_core_and_stops_when_its_client_leaves(ray, stream):
    def load():
        with ThreadPoolExecutor() as pool:
            return sum(pool.map(lambda replica: replica.cpu_percent(1), ray.replicas()))

    with left_open(ray.serve, CHAT | {"stream": stream, "max_tokens": 8000, "ignore_eos": True}):
        wait_until(lambda: load() > 40)
        assert load() < 130
    wait_until(lambda: load() < 25, seconds=10)


def test_killing_a_ray_replica_fails_only_its_own_requests(ray):
    body = CHAT | {"stream": True, "max_tokens": 150, "ignore_eos": True}

    def finishes(lines):
        try:
            return "data: [DONE]" in list(lines)
        except httpx.TransportError:
            return False

    with ExitStack() as stack:
        responses = [
            stack.enter_context(
                httpx.stream("POST", f"{ray.serve}/v1/chat/completions", json=body, timeout=60)
            )
            for _ in range(4)
        ]
        ray.replicas()[0].kill()
        assert {finishes(response.iter_lines()) for response in responses} == {True, False}
    assert over_http(ray.serve)("/v1/chat/completions", CHAT)[0] == 200
