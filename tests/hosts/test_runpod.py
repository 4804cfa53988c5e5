import asyncio
import json

import psutil
import pytest

from genai_serving.protocols.runpod import outputs
from tests.support.spy import wait_until

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
CHAT = {"model": "smol", "messages": [{"role": "user", "content": QUESTION}]}


def openai_job(route="/v1/chat/completions", **body):
    return {"openai_route": route, "openai_input": body}


@pytest.mark.parametrize(
    "given",
    [
        {"messages": QUESTION, "sampling_params": {"temperature": 0, "top_p": 0.9, "max_new_tokens": 20}},
        {"prompt": QUESTION, "sampling_params": {"temperature": 0, "max_tokens": 20}, "stream": True},
        {"messages": CHAT["messages"], "sampling_params": {"do_sample": False}, "stream": True},
    ],
)
def test_the_plain_form(runpod, given):
    job = runpod.submit(given)
    aggregate = job.result()["output"]
    assert aggregate == job.streamed()
    assert ("".join(each["delta"] for each in aggregate), {each["status"] for each in aggregate}) == (
        ANSWER,
        {200},
    )
    assert (len(aggregate) > 1) == given.get("stream", False)
    assert "France" not in runpod.log.read_text()


def test_concurrent_streams_arrive_in_groups_as_they_are_made(runpod):
    jobs = [runpod.submit(openai_job(**CHAT, stream=True, max_tokens=100, ignore_eos=True)) for _ in range(4)]
    for job in jobs:
        assert job.result()["output"][-1].endswith("data: [DONE]\n\n")
        assert 3 < len(job.posts) < 80
    assert max(job.posts[1][0] for job in jobs) < min(job.posts[-2][0] for job in jobs)


def test_a_cancelled_job_stops_generating(runpod):
    job = runpod.submit(openai_job(**CHAT, stream=True, max_tokens=8000, ignore_eos=True))
    wait_until(lambda: len(job.posts) > 2)
    runpod.to_stop.put(job.id)
    wait_until(lambda: psutil.Process(runpod.pid).cpu_percent(0.5) < 20, seconds=10)
    assert job.results.empty()


@pytest.mark.parametrize(
    ("given", "code", "cause"),
    [
        (openai_job("/v1/images/generations", prompt="a"), 501, "not supported"),
        (openai_job("/v1/embeddings", input="a"), 501, "cannot make embeddings"),
        (openai_job(**CHAT, stream=True, n=0), 400, "n: Input should be"),
        ({"prompt": "Hi", "sampling_params": {"beams": 2}}, 400, "beams: not supported"),
        ("Hi", 400, "not valid JSON"),
    ],
)
def test_a_failure_fails_the_job_and_reaches_its_stream(runpod, given, code, cause):
    job = runpod.submit(given)
    error = json.loads(job.result()["error"])
    assert (error["code"], cause in error["message"], cause in str(job.streamed())) == (code, True, True)


def test_a_failure_after_a_stream_has_begun(server, monkeypatch):
    monkeypatch.setattr("genai_serving.engine.sequence.Sequence.advance", lambda *_: 1 / 0)

    async def run():
        return [
            each
            async for each in outputs(server._service, openai_job(**CHAT | {"model": "onnx"}, stream=True))
        ]

    _, notice, _, failure = asyncio.run(run())
    assert notice.startswith('data: {"error":{"message":"the model failed to run"')
    assert json.loads(failure["error"])["code"] == 500
