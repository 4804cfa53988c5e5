import json
from concurrent.futures import ThreadPoolExecutor

import mlrun
import pytest

from genai_serving.core.errors import ModelError
from tests.support.project import SENTIMENT
from tests.support.spy import record_steps

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
CHAT = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}


@pytest.fixture
def models(smol):
    return {"local": str(smol), "sentiment": SENTIMENT, "gpt": "openai://onnx"}


def test_one_function_answers_for_all_three_kinds(load_project, models):
    fn = load_project(models=models).deploy_function("genai-serving", mock=True).function
    assert (
        fn.invoke("v2/models")["models"]
        == [each["id"] for each in fn.invoke("v1/models")["data"]]
        == list(models)
    )
    assert fn.invoke("v2/models/local/infer", {"inputs": [QUESTION]})["outputs"][0]["prediction"] == ANSWER
    assert fn.invoke("v2/models/sentiment/infer", {"inputs": ["Lovely"]})["outputs"][0]["label"] == "POSITIVE"
    assert fn.invoke("v2/models/gpt/infer", CHAT)["output"]["answer"] == ANSWER
    for name in ("local", "gpt"):
        assert (
            fn.invoke("v1/chat/completions", CHAT | {"model": name})["choices"][0]["message"]["content"]
            == ANSWER
        )
        frames = list(fn.invoke("v1/chat/completions", CHAT | {"model": name, "stream": True}))
        assert (json.loads(frames[1][6:])["choices"][0]["delta"], frames[-1]) == (
            {"content": "The"},
            "data: [DONE]\n\n",
        )
    for path, status in [("v2/models/other/infer", 404), ("v1/nowhere", 404), ("v2/models/local/infer", 400)]:
        with pytest.raises(RuntimeError, match=rf'\({status}\): {{"error"'):
            fn.invoke(path, {"data_url": "project.yaml"})


@pytest.mark.parametrize("name", ["local", "gpt"])
def test_concurrent_requests_reach_the_engine_together(load_project, models, server, name):
    mock = load_project(models={name: models[name]}).get_function("genai-serving").to_mock_server()
    backend = (
        mock.graph["local"][name]._object.backend
        if name == "local"
        else server._service.model("onnx").backend
    )
    steps = record_steps(backend.engine._runner)
    body = {"inputs": [QUESTION], "search_options": {"min_length": 70, "max_length": 70}}
    body = body if name == "local" else CHAT | {"min_tokens": 33, "max_tokens": 33}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: mock.test(f"/v2/models/{name}/infer", body), range(8)))
    assert max(map(len, steps)) == 8


def test_a_secret_is_the_key_and_the_projects_limits_reach_the_function(load_project, smol):
    fn = load_project(models={"local": str(smol)}, limits={"max_n": 2}).get_function("genai-serving")
    mock = fn.with_secrets("inline", {"GENAI_SERVING_API_KEY": "sk-secret"}).to_mock_server()
    assert mock.test("/v2/models/local/infer", {"inputs": ["Hi"]}, silent=True).status_code == 401
    reply = mock.test(
        "/v1/chat/completions", CHAT | {"n": 3}, headers={"X-API-Key": "sk-secret"}, silent=True
    )
    assert "max_n is 2" in reply.body
    for path in ("/", "/v2/models/local"):
        reply = mock.test(path, {"inputs": ["Hi" * 10**7]}, headers={"X-API-Key": "sk-secret"}, silent=True)
        assert "max_text_chars" in reply.body


def test_tracking_records_every_call_with_its_tokens(load_project, models):
    fn = load_project(models=models).get_function("genai-serving")
    fn.set_tracking("dummy://")
    mock = fn.to_mock_server()
    mock.test("/v2/models/local/infer", {"inputs": [QUESTION]})
    mock.test("/v2/models/sentiment/infer", {"inputs": ["Lovely"]})
    for name in ("local", "gpt"):
        assert all(
            '"usage":{' not in frame
            for frame in mock.test("/v1/chat/completions", CHAT | {"model": name, "stream": True})
        )
    mock.test("/v2/models/gpt/infer", CHAT)
    mock.wait_for_completion()

    *counted, relayed, inferred = mock.context.stream.output_stream.event_list
    totals = [(record["model"], record["metrics"]["total_tokens"]) for record in counted]
    assert totals == [("local", 45), ("sentiment", 3), ("local", 45)]
    assert counted[2]["request"]["inputs"] == [[{"prompt": QUESTION}]]
    assert counted[2]["resp"]["outputs"] == counted[0]["resp"]["outputs"]
    for record in (relayed, inferred):
        ((answer, usage),) = record["resp"]["outputs"]
        assert (record["model"], answer, usage["total_tokens"]) == ("gpt", ANSWER, 45)


def test_the_default_project_and_its_gpu_switch(load_project):
    def phi3(**parameters):
        fn = load_project(**parameters).get_function("genai-serving")
        assert list(fn.spec.graph["remote"].class_args["models"]) == ["gpt"]
        return fn.spec, fn.spec.graph["local"]["mymodel"].class_args

    spec, arguments = phi3()
    assert (spec.image, arguments["model_path"].split("/")[0]) == ("mlrun/mlrun", "cpu_and_mobile")
    spec, arguments = phi3(gpu=True)
    assert (spec.image, spec.resources["limits"]["nvidia.com/gpu"]) == ("mlrun/mlrun-gpu", 1)
    assert (arguments["model_path"], arguments["device"]) == ("cuda/cuda-int4-rtn-block-32", "cuda")
    assert "onnxruntime-genai-cuda==0.18" in spec.build.commands[1]
    assert "onnxruntime-gpu==1.32" in spec.build.commands[1]


def test_a_project_for_each_user(load_project):
    project = mlrun.get_or_create_project(
        "genai-deployment", context="./", user_project=True, allow_cross_project=True
    )
    assert project.get_function("genai-serving").metadata.project.startswith("genai-deployment-")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"model": "openai://x", "api_key": "k"}, "api_key: not supported"),
        ({"task": "ner"}, "model: Field required"),
    ],
)
def test_a_bad_entry_is_named(load_project, entry, cause):
    with pytest.raises(ModelError, match=f"models.m: {cause}"):
        load_project(models={"m": entry})


def test_a_misspelt_parameter_is_named_and_the_owners_own_are_left_alone(load_project):
    assert load_project(dataset="reviews").get_function("genai-serving")
    with pytest.raises(ModelError, match="did you mean max_replicas"):
        load_project(max_replica=2)
