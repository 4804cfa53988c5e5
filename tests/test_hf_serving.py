import mlrun
import pytest
import torch

from genai_serving.core.errors import ModelError
from tests.support.project import copy_project

GPT2 = {
    "task": "text-generation",
    "model_class": "AutoModelForCausalLM",
    "model_name": "openai-community/gpt2",
    "tokenizer_class": "AutoTokenizer",
    "tokenizer_name": "openai-community/gpt2",
}


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_project(tmp_path))

    def mock_server(**arguments):
        project = mlrun.get_or_create_project("genai-deployment", context="./")
        fn = project.set_function("src/hf_serving.py", name="hf", kind="serving", image="mlrun/mlrun")
        fn.add_model("mymodel", class_name="HuggingFaceModelServer", model_path="123", **arguments)
        return fn.to_mock_server()

    return mock_server


def test_text_generation_as_with_the_hubs_class(serve):
    server = serve(**GPT2, framework="pt", device=-1, revision="main")

    def outputs(*inputs):
        return server.test("/v2/models/mymodel", body={"inputs": list(inputs)})["outputs"]

    (poem,) = outputs("write a short poem")
    assert list(poem) == ["generated_text"]
    assert poem["generated_text"].startswith("write a short poem")

    greedy = {"text_inputs": "Hello, I'm a language model", "max_length": 20, "do_sample": False}
    one, two = outputs(greedy, {"text_inputs": "Hi", "max_new_tokens": 3, "num_return_sequences": 2})
    reference = server.graph["mymodel"]._object
    reference.model.set_attn_implementation("sdpa")
    tokens = reference.tokenizer(greedy["text_inputs"], return_tensors="pt").input_ids
    with torch.inference_mode():
        assert one["generated_text"] == reference.tokenizer.decode(
            reference.model.generate(tokens, max_length=20)[0]
        )
    assert len(two["results"]) == 2
    with pytest.raises(RuntimeError, match=r"400.*custom_generate: not supported"):
        outputs({"text_inputs": "Hi", "custom_generate": "someone/code"})


def test_a_task_alone_serves_its_usual_model(serve):
    server = serve(task="sentiment-analysis")
    assert server.test("/v2/models/mymodel", body={"inputs": ["Lovely"]})["outputs"][0]["label"] == "POSITIVE"
    assert [model["id"] for model in server.test("/v1/models")["data"]] == ["mymodel"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"framework": "tf"}, "framework"), ({"trust_remote_code": True}, "trust_remote_code")],
)
def test_bad_arguments_are_refused_by_name(serve, arguments, cause):
    with pytest.raises(ModelError, match=cause):
        serve(**GPT2, **arguments)
