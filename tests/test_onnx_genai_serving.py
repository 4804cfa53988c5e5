import asyncio
import json
import shutil
from pathlib import Path

import mlrun
import nuclio_sdk
import pytest
from mlrun.serving import serving_wrapper
from mlrun.serving.server import v2_serving_init

import onnx_genai_serving
from genai_serving.core.errors import ModelError
from tests.support.spy import record_steps

FRANCE = {"inputs": [{"prompt": "What is the capital of France?"}]}
PARIS = "The capital of France is Paris."


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    shutil.copy(onnx_genai_serving.__file__, tmp_path / "src")
    monkeypatch.chdir(tmp_path)
    return mlrun.get_or_create_project("genai-deployment", context="./")


@pytest.fixture
def function(project):
    def with_model(class_name="OnnxGenaiModelServer", **arguments):
        function = project.set_function(
            "src/onnx_genai_serving.py", name="genai-serving", kind="serving", image="mlrun/mlrun"
        )
        function.add_model("mymodel", class_name=class_name, **arguments)
        return function

    return with_model


@pytest.fixture
def deploy(monkeypatch):
    """Starts a function as Nuclio's wrapper does: from its serving spec, not in mock mode."""

    def start(function):
        monkeypatch.setenv("SERVING_SPEC_ENV", function._get_serving_spec())
        monkeypatch.setenv("GENAI_SERVING_ALLOW_UNAUTHENTICATED", "1")
        context = nuclio_sdk.Context(logger=nuclio_sdk.Logger(level=40), worker_id=0)
        v2_serving_init(context, vars(onnx_genai_serving))
        return context

    return start


def invoke(context, body, path="/v2/models/mymodel/infer", content_type="application/json"):
    event = nuclio_sdk.Event(
        body=body if isinstance(body, bytes) else json.dumps(body).encode(),
        content_type=content_type,
        method="POST",
        path=path,
        trigger=nuclio_sdk.TriggerInfo("http", "http"),
        _id="event",
    )
    return serving_wrapper.handler(context, event)


def prediction(reply):
    return reply["outputs"][0]["prediction"]


def test_the_example_in_the_readme(project, smol_repo, capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    example = readme.split("```python")[1].split("```")[0]
    exec(example.replace("HuggingFaceTB/SmolLM2-360M-Instruct", smol_repo), {"__name__": "__main__"})
    assert "[{'prediction': '1" in capsys.readouterr().out


def test_every_operation(function, smol_repo):
    server = function(model_name=smol_repo, model_path=".").to_mock_server()
    for operation in ("", "/infer", "/predict"):
        (output,) = server.test(f"/v2/models/mymodel{operation}", body=dict(FRANCE))["outputs"]
        assert output["prediction"] == PARIS
        assert output["prompt"].endswith(
            "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
        )


@pytest.mark.anyio
async def test_the_mock_server_works_inside_a_notebooks_event_loop(function, smol):
    server = function(model_path=str(smol)).to_mock_server()
    assert prediction(server.test("/v2/models/mymodel", body=dict(FRANCE))) == PARIS


def test_search_options_are_defaults(function, smol):
    server = function(model_path=str(smol), search_options={"max_length": 38}).to_mock_server()
    assert prediction(server.test("/v2/models/mymodel", body=dict(FRANCE))) == "The"
    assert (
        prediction(server.test("/v2/models/mymodel", body=FRANCE | {"search_options": {"max_length": 99}}))
        == PARIS
    )


def test_phi3_as_in_mlruns_example(function, published):
    export = published("phi3-4k", "int4")
    server = function(
        model_name=str(export.parent),
        model_path=export.name,
        chat_template="<|user|>\n{prompt} <|end|>\n<|assistant|>",
        search_options=json.loads((export / "genai_config.json").read_text())["search"] | {"max_length": 30},
    ).to_mock_server()
    (output,) = server.test("/v2/models/mymodel", body={"inputs": ["Hi"]})["outputs"]
    assert output["prompt"] == "<|user|>\nHi <|end|>\n<|assistant|>"
    assert output["prediction"]


def test_a_model_artifact(project, function, published, monkeypatch):
    export = published("phi3-4k", "int4")
    artifact = project.log_model(
        "phi3",
        model_dir=str(export),
        model_file="genai_config.json",
        extra_data={file.name: file.name for file in export.iterdir() if file.is_file()},
        artifact_path=str(Path("artifacts").absolute()),
    )
    # Only the MLRun API can look a store:// URI up.
    monkeypatch.setattr(
        mlrun.store_manager, "get_store_artifact", lambda *_, **__: (artifact, artifact.target_path)
    )
    replies = [
        function(model_path=path, search_options={"max_length": 30})
        .to_mock_server()
        .test(body={"inputs": ["Hi"]})
        for path in (artifact.uri, str(export))
    ]
    assert prediction(replies[0]) == prediction(replies[1]) != ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"search_options": {"num_beams": 4}}, "num_beams: only 1"),
        ({"search_options": {"max_len": 4}}, "max_len: not supported"),
        ({"precison": "fp32"}, "precison: not supported"),
        ({"precision": "int2"}, "precision: Input should be"),
        ({"model_path": "missing"}, "no model in 'missing'"),
    ],
)
def test_bad_arguments_are_refused_by_name_at_load(function, smol, arguments, cause):
    with pytest.raises(ModelError, match=f"cannot load mymodel: .*{cause}"):
        function(**{"model_name": str(smol), "model_path": "."} | arguments).to_mock_server()


class Shouting(onnx_genai_serving.OnnxGenaiModelServer):
    def preprocess(self, request, operation):
        return {"inputs": [f"What is the capital of {request['country']}?"]}

    def postprocess(self, response):
        return {"answer": prediction(response).upper() + self.get_param("ending")}


@pytest.mark.anyio
async def test_a_subclass_keeps_its_hooks(function, deploy, smol, monkeypatch):
    monkeypatch.setattr(onnx_genai_serving, "Shouting", Shouting, raising=False)
    context = deploy(function("Shouting", model_path=str(smol), ending="!"))
    assert json.loads((await invoke(context, {"country": "France"})).body) == {"answer": PARIS.upper() + "!"}


@pytest.mark.anyio
async def test_deployed_requests_reach_the_engine_together(function, deploy, smol):
    context = deploy(function(model_name=str(smol.parent), model_path=smol.name))
    steps = record_steps(context._server.graph["mymodel"]._object.backend.engine._runner)
    body = FRANCE | {"search_options": {"min_length": 70, "max_length": 70}}
    responses = await asyncio.gather(*(invoke(context, body) for _ in range(12)))
    assert all(prediction(json.loads(response.body)).startswith(PARIS) for response in responses)
    assert max(map(len, steps)) == 12


@pytest.mark.anyio
async def test_deployed_errors_are_json_and_data_url_is_never_read(function, deploy, smol, monkeypatch):
    context, read = deploy(function(model_path=str(smol))), []
    monkeypatch.setattr(mlrun, "get_object", read.append)
    data_url = {"data_url": str(smol / "config.json")}
    for request, cause in [
        (invoke(context, data_url), "data_url"),
        (invoke(context, data_url, content_type="image/png"), "data_url"),
        (invoke(context, json.dumps(data_url), "/"), "data_url"),
        (invoke(context, b"{"), "not valid JSON"),
        (invoke(context, b""), "JSON object"),
        (invoke(context, {"input": []}), "inputs: Field required"),
        (invoke(context, {"inputs": ["word " * 9000]}), "context is 8192"),
        (invoke(context, data_url, "/"), "data_url"),
    ]:
        response = await request
        assert (response.status_code, response.content_type) == (400, "application/json")
        assert cause in json.loads(response.body)["error"]["message"]
    assert not read
    assert (await invoke(context, FRANCE, "/v2/models/other/infer")).status_code == 404
