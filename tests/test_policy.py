"""The key, the limits and the log, on the plain server and on an MLRun function behind the same front."""

import asyncio
import json
import re
import select
import signal
import socket
from collections import Counter
from contextlib import ExitStack

import aiohttp
import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import left_open, serving
from tests.support.project import copy_project, on_mlrun
from tests.support.spy import wait_until

KEY, PRIVATE = "sk-only-for-this-test", "zebra-crossing"
CHAT, INFER = "/v1/chat/completions", "/v2/models/smol/infer"
HELLO = {"messages": [{"role": "user", "content": f"Say {PRIVATE}"}], "max_tokens": 4, "temperature": 0}
ENDLESS = HELLO | {"max_tokens": 8000, "ignore_eos": True}


@pytest.fixture(scope="module", params=["plain", on_mlrun("project")])
def guarded(request, tmp_path_factory, smol):
    """The last test ends the server."""
    project = copy_project(tmp_path_factory.mktemp("project"), models={}, limits={"max_queue": 8})
    host = ["--project", project] if request.param == "project" else ["--max-queue", 8]
    limits = ["--max-body-mb", 6, "--max-seconds", 6]
    with (
        serving(smol, "--name", "smol", *host, *limits, GENAI_SERVING_API_KEY=f"{KEY}\n") as (url, process),
        httpx.Client(base_url=url, headers={"authorization": f"Bearer {KEY}"}, timeout=60) as client,
    ):
        client.url, client.process = url, process
        yield client


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return Counter({each.name.removeprefix("genai_"): each.value for f in families for each in f.samples})


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_every_route_but_health_needs_the_key(guarded):
    document = guarded.get("/openapi.json").json()
    routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
    for headers in ({}, {"authorization": "Bearer wrong"}, {"MLRUN-EVENT-PATH": "/health"}):
        with httpx.Client(base_url=guarded.url, headers=headers) as stranger:
            replies = {path: stranger.request(method, path.format(name="smol")) for method, path in routes}
            assert stranger.post("/", json={"model": "smol", "inputs": ["Hi"]}).status_code == 401
        open_paths = {path for path, reply in replies.items() if reply.status_code != 401}
        assert open_paths == {"/health", "/v2/health/live", "/v2/health/ready"}
    assert httpx.get(f"{guarded.url}/v1/models", headers={"x-api-key": KEY}).status_code == 200
    with openai.OpenAI(base_url=f"{guarded.url}/v1", api_key=KEY) as client:
        assert client.chat.completions.create(model="smol", **HELLO)._request_id in guarded.process.log()


@pytest.mark.parametrize(
    ("limit", "path", "body"),
    [
        ("max_body_mb", INFER, {"inputs": ["a" * 7_000_000]}),
        ("max_text_chars", "/tokenize", {"prompt": "a" * 5_000_000}),
        ("max_prompt_bytes", "/tokenize", {"prompt": "雨" * 700_000}),
        ("max_prompt_bytes", INFER, {"inputs": ["雨" * 700_000]}),
        ("max_messages", CHAT, {"messages": HELLO["messages"] * 8193}),
        (
            "max_prompt_logprobs",
            "/v1/completions",
            {"prompt": [[5] * 180] * 3, "n": 128, "prompt_logprobs": 20},
        ),
        ("max_values", "/detokenize", {"tokens": [5] * 1_100_000}),
        ("max_objects", CHAT, {"messages": [{}] * 60_000}),
        ("max_depth", INFER, {"inputs": nested(70)}),
        ("max_inputs", INFER, {"inputs": ["Hi"] * 2049}),
        ("max_inputs", "/v1/completions", {"prompt": ["Hi"] * 17, "n": 128}),
        ("max_n", CHAT, HELLO | {"n": 129}),
        ("max_stops", CHAT, HELLO | {"stop": ["a"] * 129}),
        ("max_stop_chars", CHAT, HELLO | {"stop": "a" * 1025}),
        ("max_schema_chars", CHAT, HELLO | {"guided_json": {"description": "a" * 500_000}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_limit(guarded, limit, path, body):
    reply = guarded.post(path, json=body)
    assert reply.status_code == (413 if limit == "max_body_mb" else 400)
    assert f"{limit} is " in reply.json()["error"]["message"]


def test_a_body_of_no_stated_length_is_cut_off(guarded):
    assert guarded.post(CHAT, content=(b" " * 2**20 for _ in range(9))).status_code == 413


def test_stalled_uploads_give_way(guarded):
    head = f"POST {CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\ncontent-length: 5000000\r\n\r\n"
    with ExitStack() as stack:
        address = ("127.0.0.1", guarded.base_url.port)
        stalled = [stack.enter_context(socket.create_connection(address, 10)) for _ in range(8)]
        for each in stalled:
            each.sendall(head.encode() + b" " * 1_100_000)
        assert not select.select(stalled, [], [], 1.5)[0], "nobody was waiting"
        assert guarded.post(CHAT, content=" " * 2_000_000 + json.dumps(HELLO)).status_code == 200
        (dropped,), *_ = select.select(stalled, [], [], 5)
        assert dropped.recv(12) == b"HTTP/1.1 408"


def test_a_request_with_many_prompts_lets_another_pass(guarded):
    many = {"prompt": [f"Story {i}:" for i in range(200)], "max_tokens": 4000, "ignore_eos": True}
    with left_open(guarded.url, many, "/v1/completions", {"x-api-key": KEY}):
        wait_until(lambda: metrics(guarded)["requests_waiting"] > 20)
        assert guarded.post(CHAT, json=HELLO | {"max_tokens": 1}).status_code == 200
        assert metrics(guarded)["requests_waiting"] > 20
    wait_until(lambda: metrics(guarded)["requests_running"] == metrics(guarded)["requests_waiting"] == 0)


@pytest.mark.parametrize("path", [CHAT, INFER])
def test_a_body_reads_the_same_however_it_was_saved(guarded, path):
    body = HELLO if path == CHAT else {"inputs": ["Grüße"], "search_options": {"max_length": 40}}
    text = json.dumps(body, indent=2, ensure_ascii=False)

    def answer(content, content_type):
        reply = guarded.post(
            path, content=content, headers={"content-type": content_type} if content_type else {}
        )
        return reply.json()["choices" if path == CHAT else "outputs"]

    expected = answer(text.encode(), "application/json")
    assert answer(text.replace("\n", "\r\n").encode("utf-8-sig"), "application/json") == expected
    assert answer(text.encode("utf-16"), "text/plain") == expected
    assert (
        answer(text.encode(), None) == answer(text.encode(), "application/x-www-form-urlencoded") == expected
    )


@pytest.mark.anyio
@pytest.mark.parametrize("path", [CHAT, INFER])
async def test_each_client_of_a_burst_gets_an_answer_or_a_429(guarded, path):
    body = HELLO if path == CHAT else {"inputs": ["Hi"], "search_options": {"max_length": 36}}
    async with aiohttp.ClientSession(guarded.url, headers={"x-api-key": KEY}) as session:

        async def ask():
            async with session.post(path, json=body) as reply:
                return reply.status, reply.headers.get("retry-after")

        assert set(await asyncio.gather(*(ask() for _ in range(200)))) == {(200, None), (429, "1")}
    assert guarded.post(path, json=body).status_code == 200


def test_the_deadline_ends_a_request_even_if_its_client_never_reads(guarded):
    body = json.dumps(ENDLESS | {"stream": True, "n": 2})
    head = f"POST {CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", guarded.base_url.port)) as never_reads:
        never_reads.sendall((head + body).encode())
        wait_until(
            lambda: metrics(guarded)["kv_cache_usage_ratio"] > 0 and metrics(guarded)["requests_running"] == 2
        )
        reply = guarded.post(INFER, json={"inputs": ["Hi"], "search_options": {"min_length": 8000}})
        assert (reply.status_code, "max_seconds is 6" in reply.text) == (504, True)
        wait_until(
            lambda: metrics(guarded)["requests_running"] == metrics(guarded)["kv_cache_usage_ratio"] == 0
        )


def test_metrics_count_what_a_reply_says(guarded):
    guarded.post(CHAT, json=HELLO)
    before = metrics(guarded)
    usage = guarded.post(CHAT, json=HELLO | {"ignore_eos": True}).json()["usage"]
    added = metrics(guarded) - before
    assert added["prompt_tokens_total"] == usage["prompt_tokens"]
    assert added["cached_tokens_total"] == usage["prompt_tokens_details"]["cached_tokens"] > 0
    assert added["generated_tokens_total"] == 4 == added["time_between_tokens_seconds_count"] + 1
    assert added["time_to_first_token_seconds_count"] == added["request_duration_seconds_count"] == 1


@pytest.mark.parametrize("path", [CHAT, INFER, "/v2/models/x%0Aid=forged/infer"])
def test_a_request_is_one_line_in_the_log(guarded, path):
    before = guarded.process.log()
    reply = guarded.post(
        path, json=HELLO | {"stream": True} if path == CHAT else {"inputs": [7], "id": PRIVATE}
    )
    wait_until(lambda: guarded.process.log() != before)
    (line,) = guarded.process.log().removeprefix(before).splitlines()
    assert re.search(
        rf" id={reply.headers['x-request-id']} request='POST /v.* status={reply.status_code} ", line
    )


def test_termination_finishes_requests_and_the_log_holds_nothing_private(guarded):
    assert guarded.post("/", json={"model": "smol", "inputs": [PRIVATE], "data_url": "x"}).is_client_error
    with guarded.stream("POST", CHAT, json=ENDLESS | {"stream": True, "max_tokens": 60}) as reply:
        guarded.process.send_signal(signal.SIGTERM)
        assert "data: [DONE]" in list(reply.iter_lines())
    with pytest.raises(httpx.TransportError):
        guarded.get("/health")
    guarded.process.wait(30)
    assert not re.search(f"{KEY}|{PRIVATE}|Traceback", guarded.process.log())
