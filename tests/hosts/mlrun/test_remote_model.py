import json

import pytest
from mlrun.datastore.datastore_profile import OpenAIProfile, register_temporary_client_datastore_profile

from genai_serving.core.errors import ModelError
from genai_serving.mlrun import remote_step
from tests.support.upstream import failing_upstream, scripted_upstream

ANSWER = "The capital of France is Paris."
FRANCE = {"land": "France"}


@pytest.fixture
def with_prompt(load_project):
    def mock_server(model_class, url="openai://onnx", mechanism="asyncio", config=None):
        project = load_project(models={"gpt": "openai://onnx"})
        prompt = project.log_llm_prompt(
            "capital",
            prompt_template=[{"role": "user", "content": "What is the capital of {country}?"}],
            prompt_legend={"country": {"field": "land", "description": "A country"}},
            invocation_config=config or {"temperature": 0},
            model_artifact=project.log_model("llm", model_url=url),
        )
        fn = project.get_function("genai-serving")
        remote_step(fn).add_model(
            model_class=model_class,
            endpoint_name="my_endpoint",
            execution_mechanism=mechanism,
            model_artifact=prompt,
            result_path="output",
        )
        mock = fn.to_mock_server()
        return lambda body, **options: mock.test("v2/models/my_endpoint/infer", body, **options)

    return mock_server


@pytest.mark.parametrize("mechanism", ["asyncio", "dedicated_process"])
@pytest.mark.parametrize("model_class", ["RemoteModel", "LLModel"])
def test_a_prompt_artifact_with_a_dict_or_a_json_string(with_prompt, server, model_class, mechanism):
    invoke = with_prompt(model_class, mechanism=mechanism)
    for body in (FRANCE, json.dumps(FRANCE)):
        output = invoke(body)["output"]
        assert (output["answer"], output["usage"]["total_tokens"]) == (ANSWER, 45)


def test_a_requests_own_options_and_fields(with_prompt):
    invoke = with_prompt("RemoteModel")
    assert invoke(FRANCE | {"max_tokens": 2, "error": "only data"})["output"]["answer"] == "The capital"
    assert '"content":"The"' in list(invoke(FRANCE | {"stream": True}))[1]
    assert invoke({"land": "{land.__class__}", "max_tokens": 1})["output"]
    missing = invoke({"other": 1}, silent=True)
    assert (missing.status_code, "land: required" in missing.body) == (400, True)


def test_a_huggingface_url(with_prompt, smol_repo):
    invoke = with_prompt(
        "RemoteModel", f"huggingface://{smol_repo}", config={"do_sample": False, "max_new_tokens": 2}
    )
    assert invoke(FRANCE)["output"]["answer"] == "The capital"


@pytest.mark.parametrize(("failure", "status"), [("429", 429), ("401", 401), ("500", 500), ("slow", 504)])
def test_an_upstreams_failure_reaches_the_caller_without_the_key(
    load_project, monkeypatch, capfd, failure, status
):
    mock = load_project(models={"gpt": f"openai://{failure}"}).get_function("genai-serving").to_mock_server()
    chat = {"model": "gpt", "messages": [{"role": "user", "content": "Hi"}]}
    with failing_upstream() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_TIMEOUT", "0.3")
        for path, body in [("/v2/models/gpt/infer", chat), ("/v1/chat/completions", chat | {"stream": True})]:
            response = mock.test(path, body, silent=True)
            assert (response.status_code, response.headers.get("retry-after")) == (
                status,
                None if failure == "slow" else "7",
            )
            assert "sk-never-shown" not in response.body + str(capfd.readouterr())


def test_the_stock_models_statuses_reach_the_caller_too(with_prompt, monkeypatch):
    with failing_upstream() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        response = with_prompt("LLModel", "openai://404")(FRANCE, silent=True)
    assert (response.status_code, "sk-never-shown" in response.body) == (404, False)


def test_without_a_key_it_says_so_and_a_functions_secret_will_do(load_project, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    fn = load_project(models={"gpt": "openai://onnx"}).get_function("genai-serving")
    body = {"prompt": "Hi", "max_tokens": 1}
    response = fn.to_mock_server().test("/v2/models/gpt/infer", body, silent=True)
    assert (response.status_code, "OPENAI_API_KEY" in response.body) == (503, True)
    fn.with_secrets("inline", {"OPENAI_API_KEY": "sk-from-a-file\n"})
    assert fn.to_mock_server().test("/v2/models/gpt/infer", body)["output"]["answer"]


@pytest.mark.parametrize("mechanism", ["asyncio", "dedicated_process"])
def test_a_profile_gives_the_server_and_the_key(with_prompt, monkeypatch, mechanism):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-of-another-key")
    with scripted_upstream() as upstream:
        profile = OpenAIProfile(name="azure", api_key="sk-profile", base_url=upstream.base_url, timeout=5.0)
        register_temporary_client_datastore_profile(profile)
        upstream.says({"choices": [{"message": {"content": "Paris"}, "finish_reason": "stop"}]})
        assert (
            with_prompt("RemoteModel", "ds://azure/org/gpt", mechanism)(FRANCE)["output"]["answer"] == "Paris"
        )
    assert (upstream.headers["Authorization"], upstream.body["model"]) == ("Bearer sk-profile", "org/gpt")
    assert "OpenAI-Organization" not in upstream.headers


def test_a_profile_in_the_project_and_one_that_is_missing(load_project, server):
    register_temporary_client_datastore_profile(OpenAIProfile(name="own", base_url=f"{server.url}/v1"))
    mock = load_project(models={"gpt": "ds://own/onnx"}).get_function("genai-serving").to_mock_server()
    assert mock.test("/v1/completions", {"prompt": "Hi", "max_tokens": 1})["choices"]
    with pytest.raises(ModelError, match="register_datastore_profile"):
        load_project(models={"gpt": "ds://none/onnx"}).get_function("genai-serving").to_mock_server()


def test_a_profile_with_the_stock_model(with_prompt, server):
    profile = OpenAIProfile(name="stock", api_key="sk-profile", base_url=f"{server.url}/v1", timeout=60.0)
    register_temporary_client_datastore_profile(profile)
    assert with_prompt("LLModel", "ds://stock/onnx")(FRANCE)["output"]["answer"] == ANSWER


def test_options_are_not_taken_for_the_graphs_own_data(with_prompt):
    invoke = with_prompt("RemoteModel")
    assert invoke(FRANCE | {"context": "mine", "step": 3})["output"]["answer"] == ANSWER
    assert "did you mean temperature" in invoke(FRANCE | {"temprature": 1}, silent=True).body
    assert "typical_p: not supported" in invoke(FRANCE | {"typical_p": 0.5}, silent=True).body
