"""Steps that were written for `infer` guard every route, in every shape of graph."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import mlrun
import pytest
from tokenizers import Tokenizer

from tests.support.command import serving
from tests.support.project import ROOT
from tests.support.senders import over_http, through_mock
from tests.support.shapes import LOCAL, REMOTE, write_project

GREEDY = {"model": "m", "temperature": 0}
SCORED = {"return_token_ids": True, "logprobs": True, "top_logprobs": 2}
# For each shape of a reply, stream or not, where its text is.
TEXT_FIELDS = ("prediction", "generated_text", "answer", "text_output", "content", "text", "delta")


def requests(shape, country, tokenizer):
    question, opening = f"What is the capital of {country}?", f"The capital of {country} is"
    asked = [{"role": "user", "content": question}]
    history = [
        *asked,
        {"role": "assistant", "content": "One moment."},
        {"role": "user", "content": "So, what is it?"},
    ]
    chat, generate = GREEDY | {"max_tokens": 12}, {"text_input": question, "temperature": 0, "max_tokens": 12}
    if shape in REMOTE:
        yield "/v2/models/m/infer", chat | {"prompt": question}
        yield "/v2/models/m/infer", chat | {"messages": asked, "stream": True}
    else:
        pipeline = {"max_new_tokens": 12, "do_sample": False, "return_full_text": False}
        options = pipeline if shape == "pipeline" else {}
        yield "/v2/models/m/infer", {"inputs": [{"messages": asked} | options]}
        yield "/v1/completions", chat | {"prompt": tokenizer.encode(opening).ids}
        yield "/v1/completions", chat | {"prompt": [opening] * 2, "n": 2, "stream": True}
    yield "/v2/models/m/generate", generate
    yield "/v2/models/m/generate_stream", generate
    yield "/v1/chat/completions", chat | {"messages": history}
    for stream in ({}, {"stream": True}):
        yield "/v1/chat/completions", chat | SCORED | {"messages": asked} | stream
        yield "/v1/completions", chat | {"prompt": opening, "logprobs": 2, "return_token_ids": True} | stream
        yield "/v1/responses", GREEDY | {"input": question, "max_output_tokens": 12} | stream


def events_in(text):
    frames = [line[6:] for line in text.splitlines() if line.startswith("data: {")]
    return list(map(json.loads, frames or [text]))


def said(value, field=None):
    """All the answer's text, in order."""
    if isinstance(value, dict):
        parts = (said(each, name) for name, each in value.items() if name not in ("messages", "logprobs"))
        return "".join(parts)
    if isinstance(value, list):
        return "".join(said(each, field) for each in value)
    return value if field in TEXT_FIELDS and isinstance(value, str) else ""


@pytest.fixture(scope="module", params=[*LOCAL, *REMOTE])
def shape(request):
    return request.param


@pytest.fixture(scope="module", params=["mock", "http"])
def send(request, shape, tmp_path_factory, smol, server):
    folder = write_project(tmp_path_factory.mktemp("mine"), shape, smol)
    upstream = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "unused"}
    with patch.dict(os.environ, upstream), ExitStack() as stack:
        if request.param == "http":
            yield over_http(stack.enter_context(serving("--project", folder, PYTHONPATH=str(ROOT)))[0])
        else:
            project = mlrun.load_project(str(folder))
            function = project.get_function(*project.get_function_names())
            yield through_mock(function.to_mock_server())


def test_a_refusal_a_rewrite_and_a_redaction_hold_on_every_route(send, shape, smol):
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))

    def replies(country):
        sent = list(requests(shape, country, tokenizer))
        with ThreadPoolExecutor(len(sent)) as pool:
            return list(zip(sent, pool.map(lambda request: send(*request), sent), strict=True))

    for (path, body), (status, text) in replies("the forbidden land"):
        assert status == 403, (path, body, text)
        assert json.loads(text)["error"]["message"].endswith(f"not on {path}")
    for request, (status, text) in replies("Atlantis"):
        assert (status, "Rome" in said(events_in(text))) == (200, True), (request, text)
    paris = tokenizer.encode(" Paris").ids[0]
    for request, (status, text) in replies("France"):
        assert (status, "[city]" in said(events_in(text))) == (200, True), (request, text)
        assert "Paris" not in text, request
        for choice in (choice for event in events_in(text) for choice in event.get("choices", ())):
            assert paris not in choice.get("token_ids", ()), request


def test_a_models_error_keeps_its_status(send, shape):
    long = "word " * 9000
    infer = {"prompt": long} if shape in REMOTE else {"inputs": [long]}
    chat = {"model": "m", "messages": [{"role": "user", "content": long}]}
    for request in [
        ("/v2/models/m/infer", infer),
        ("/v1/chat/completions", chat),
        ("/v1/chat/completions", chat | {"stream": True}),
    ]:
        status, text = send(*request)
        assert (status, json.loads(text)["error"]["code"]) == (400, "context_length_exceeded")


def test_requests_share_a_batch(send, shape, server):
    def running():
        metrics = over_http(server.url) if shape in REMOTE else send
        lines = metrics("/metrics", None)[1].splitlines()
        return max(float(line.split()[-1]) for line in lines if line.startswith("genai_requests_running"))

    chat = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "min_tokens": 40, "max_tokens": 40}
    infer = {"inputs": ["Hi"], "search_options": {"min_length": 70, "max_length": 70}}
    if shape == "pipeline":
        infer = {"inputs": ["Hi"], "parameters": {"min_new_tokens": 40, "max_new_tokens": 40}}
    # A dedicated process takes one `infer` at a time.
    both = [("/v1/chat/completions", chat), ("/v2/models/m/infer", chat if shape in REMOTE else infer)]
    with ThreadPoolExecutor(4) as pool:
        replies, most = (
            [pool.submit(send, *each) for each in (both[:1] * 4 if "process" in shape else both * 2)],
            0,
        )
        while not all(reply.done() for reply in replies):
            most = max(most, running())
    assert ([reply.result()[0] for reply in replies], most) == ([200] * 4, 4)
