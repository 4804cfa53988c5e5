import signal
import socket
import weakref

import httpx
import openai
import pytest

from genai_serving.core.errors import ModelError, UnknownModelError
from genai_serving.server import Server

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.mark.anyio
async def test_inside_an_event_loop_it_starts_serves_and_leaves_nothing_behind(smol):
    handler = signal.getsignal(signal.SIGINT)
    with Server(smol, name="policy", return_token_ids=True, enable_auto_tool_choice=False) as server:
        runner = weakref.ref(server._service.model(None).backend.engine._runner)
        url = server.start()
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            reply = await client.chat.completions.create(model="policy", messages=QUESTION, temperature=0)
            with pytest.raises(openai.BadRequestError, match="enable_auto_tool_choice"):
                await client.chat.completions.create(
                    model="policy", messages=QUESTION, tools=[{"type": "function", "function": {"name": "f"}}]
                )
        assert signal.getsignal(signal.SIGINT) is handler

        direct = await server.generate(QUESTION, temperature=0, logprobs=True)
        from_ids = await server.generate(reply.prompt_token_ids, temperature=0)
        assert direct.choices[0].tokens == from_ids.choices[0].tokens == reply.choices[0].token_ids
        assert (direct.text, len(direct.choices[0].logprobs)) == (reply.choices[0].message.content, 8)
    assert runner() is None
    socket.create_server(("127.0.0.1", httpx.URL(url).port)).close()


def test_stopping_ends_a_request_that_would_run_on(smol, monkeypatch):
    monkeypatch.setattr("genai_serving.server._GRACE_SECONDS", 0)
    server = Server(smol)
    runner = weakref.ref(server._service.model(None).backend.engine._runner)
    body = {"messages": QUESTION, "stream": True, "ignore_eos": True, "max_tokens": 8000}
    with httpx.stream("POST", f"{server.start()}/v1/chat/completions", json=body):
        server.stop()
    assert runner() is None


def test_a_wrong_setting_is_refused_by_name():
    with pytest.raises(ModelError, match="tool_parser: not supported"):
        Server("any", tool_parser="hermes")


def test_stopping_straight_after_starting_frees_the_port():
    with Server() as server:
        port = httpx.URL(server.start()).port
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.anyio
async def test_a_replaced_checkpoints_name_no_longer_answers(smol):
    old, new = "HuggingFaceTB/SmolLM2-135M-Instruct", str(smol)
    with Server(old, name="policy") as server:
        assert (await server.generate("Hi", model=old, max_tokens=1)).text
        server.load(new, name="policy")
        assert (await server.generate("Hi", model=new, max_tokens=1)).text
        with pytest.raises(UnknownModelError):
            await server.generate("Hi", model=old)
