"""A remote model whose upstream misbehaves, or is not OpenAI."""

import httpx
import pytest
from pydantic import BaseModel

from genai_serving.core.errors import UpstreamError
from genai_serving.server import Server
from tests.support.upstream import scripted_upstream

pytestmark = pytest.mark.anyio

CHAT = {"messages": [{"role": "user", "content": "What is the dose?"}]}
INFER = "/v2/models/m/infer", {"inputs": ["What is the dose?"]}
EVERY_ROUTE = [
    INFER,
    ("/v2/models/m/generate", {"text_input": "?"}),
    ("/v2/models/m/generate_stream", {"text_input": "?"}),
    ("/v1/chat/completions", CHAT | {"stream": True}),
    ("/v1/completions", {"prompt": "?", "stream": True}),
]


def chunk(text, finish_reason=None, index=0):
    return {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish_reason}]}


@pytest.fixture
def upstream(monkeypatch):
    with scripted_upstream() as upstream:
        monkeypatch.setenv("GROQ_API_KEY", "gsk-key")
        monkeypatch.setenv("GROQ_BASE_URL", upstream.base_url)
        upstream.says([chunk("The dose is 1"), chunk("0 mg", "stop")])
        yield upstream


@pytest.fixture
def remote(upstream):
    with Server("openai://llama", name="m", secret_prefix="GROQ") as server:
        url = server.start()
        server.post = lambda path, body: httpx.post(url + path, json=body)
        yield server


@pytest.mark.parametrize(
    "events",
    [[chunk("The dose is 1")], [chunk("The dose is 10 mg", "stop"), chunk("The dose is 1", index=1)]],
)
async def test_a_stream_that_is_cut_is_an_error(remote, upstream, events):
    upstream.says(events)
    for path, body in EVERY_ROUTE:
        assert "ended before its answer did" in remote.post(path, body).text
    assert remote.post(*INFER).status_code == 502
    with pytest.raises(UpstreamError, match="ended before"):
        await remote.generate(CHAT["messages"])


def test_a_responses_stream_that_is_cut_ends_in_an_error_event(remote, upstream):
    begun, body = [{"type": "response.output_text.delta", "delta": "1"}], {"input": "?", "stream": True}
    upstream.says(begun)
    assert "event: error" in remote.post("/v1/responses", body).text
    upstream.says([*begun, {"type": "response.completed", "response": {}}])
    assert "event: error" not in remote.post("/v1/responses", body).text


def test_a_filtered_answer_is_not_a_prediction(remote, upstream):
    upstream.says([chunk("The dose is 1", "content_filter")])
    assert "its finish_reason is content_filter" in remote.post(*INFER).text


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("<html>Sign in</html>", "check its base URL"),
        ({"status": "ok"}, "check its base URL"),
        ({"error": {"message": "gsk-key has no credit"}}, "[key] has no credit"),
    ],
)
def test_a_200_that_is_no_answer_is_a_502(remote, upstream, reply, cause):
    upstream.says(reply)
    plain = [
        ("/v1/chat/completions", CHAT),
        ("/v1/embeddings", {"input": "a"}),
        ("/v1/responses", {"input": "a"}),
    ]
    assert {remote.post(*call).status_code for call in EVERY_ROUTE + plain} == {502}
    assert cause in remote.post(*plain[0]).text


def test_azures_url_and_its_chunks_without_a_delta(remote, upstream, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", f"{upstream.url}/openai/deployments/d?api-version=2024-10-21")
    filtered = {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
    upstream.says([{"choices": [], "prompt_filter_results": []}, filtered, chunk("10 mg", "stop"), filtered])
    assert remote.post(*INFER).json()["outputs"][0]["prediction"] == "10 mg"
    assert upstream.path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, {}),
        ({"do_sample": False}, {"temperature": 0}),
        ({"temperature": 1, "random_seed": 7}, {"temperature": 1, "seed": 7}),
    ],
)
def test_infer_sends_only_what_was_asked_for(remote, upstream, options, sent):
    remote.post(INFER[0], INFER[1] | {"search_options": options})
    assert upstream.body == CHAT | sent | {
        "model": "llama",
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_openais_account_stays_with_openai(remote, upstream, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nauthorization: Bearer private")
    monkeypatch.setenv("GROQ_PROJECT_ID", "own")
    assert remote.post(*INFER).status_code == 200
    assert "private" not in str(upstream.headers)
    assert (upstream.headers["Authorization"], upstream.headers["OpenAI-Project"]) == (
        "Bearer gsk-key",
        "own",
    )


def test_another_providers_key_does_not_go_to_openai(remote, monkeypatch):
    monkeypatch.delenv("GROQ_BASE_URL")
    monkeypatch.setattr("openai.AsyncOpenAI", None)  # so that a failure here reaches no network
    assert "needs the MLRun secret or environment variable GROQ_BASE_URL" in remote.post(*INFER).text


async def test_an_upstream_that_ignores_n_is_an_error(remote):
    with pytest.raises(UpstreamError, match="n is 2, but the remote model gave 1"):
        await remote.generate(CHAT["messages"], n=2)


class City(BaseModel):
    large: bool


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        (
            CHAT["messages"],
            {
                "n": 2,
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": City.model_json_schema()},
                },
            },
        ),
        (CHAT["messages"], {"tools": [{"function": {"name": "f"}}], "tool_choice": {"name": "f"}}),
        (CHAT["messages"], {"logprobs": True, "top_logprobs": 2}),
        ("The capital of France", {"logprobs": 1}),
    ],
)
async def test_generate_gives_what_the_upstreams_own_does(server, prompt, options):
    def told(done):
        return (
            done.started.tokens,
            done.usage.counts(),
            [
                (
                    each.text,
                    each.calls,
                    each.tokens,
                    each.finish_reason,
                    [(s.text, s.logprob) for s in each.logprobs],
                )
                for each in done.choices
            ],
        )

    options |= {"temperature": 0, "max_tokens": 30, "return_token_ids": True}
    remote, local = [await server.generate(prompt, model=name, **options) for name in ("remote", "onnx")]
    assert told(remote) == told(local)
