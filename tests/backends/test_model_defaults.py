import json

import httpx
import pytest

from genai_serving.backends.model_defaults import model_defaults
from genai_serving.core.errors import ModelError, validated
from genai_serving.protocols.openai.completions import CompletionBody
from genai_serving.server import Server
from tests.support.tiny import edit_json, write_safetensors

CHAT = [{"role": "user", "content": "wires"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its defaults sample, but from one token, so that every answer is the same."""
    write_safetensors("llama", folder := tmp_path_factory.mktemp("defaults"))
    edit_json(
        folder / "generation_config.json",
        do_sample=True,
        top_k=1,
        temperature=3.0,
        max_new_tokens=5,
        typical_p=0.5,
    )
    return folder


@pytest.mark.parametrize("settings", [{}, {"task": "text-generation"}])
def test_the_openai_routes_take_what_a_request_leaves_unset(folder, settings, caplog):
    caplog.set_level("INFO", "genai_serving")
    with Server(folder, name="m", **settings) as server:
        url = server.start()

        def answers(path, **body):
            reply = httpx.post(url + path, json={"model": "m", "n": 4, "return_token_ids": True} | body)
            return {tuple(choice["token_ids"]) for choice in reply.json()["choices"]}

        for path, prompt in (
            ("/v1/chat/completions", {"messages": CHAT}),
            ("/v1/completions", {"prompt": "a"}),
        ):
            assert answers(path, **prompt) == answers(path, temperature=0, max_tokens=5, **prompt)
            assert len(answers(path, top_k=0, seed=0, **prompt)) == 4
        response = httpx.post(
            f"{url}/v1/responses", json={"input": "wires", "max_output_tokens": 7, "ignore_eos": True}
        ).json()
        assert (response["temperature"], response["usage"]["output_tokens"]) == (3, 7)

        server.load(folder, name="m", generation_config=False, **settings)
        assert len(answers("/v1/completions", prompt="a", seed=0)) == 4
    assert "Defaults from generation_config.json: temperature=3.0, top_k=1, max_tokens=5" in caplog.text
    assert "Not applied from generation_config.json: typical_p" in caplog.text


def test_a_greedy_default_yields_to_any_option_of_sampling(tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": False, "temperature": 0.6}))
    bodies = (validated(CompletionBody, {"prompt": "a"} | given) for given in ({}, {"top_p": 0.9}))
    assert [body.inherit(model_defaults(tmp_path)).temperature for body in bodies] == [0, 1]


def test_a_default_that_no_request_could_have_is_named(tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"top_p": 90}))
    with pytest.raises(ModelError, match=r"top_p.*set generation_config to false"):
        model_defaults(tmp_path)
