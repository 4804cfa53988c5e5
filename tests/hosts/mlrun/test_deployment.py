"""What `deploy_function` posts is built and started outside the checkout, as Nuclio would."""

import base64
import json
import os
import subprocess
import sys
import sysconfig
import venv

import mlrun
import pytest

from tests.support.command import new_cache
from tests.support.mlrun_api import mlrun_api
from tests.support.project import SENTIMENT, copy_project

DEPLOY = """
import mlrun
from genai_serving.core.errors import ModelError
from genai_serving.mlrun import make_deployable, remote_step

mlrun.mlconf.httpdb.logs.nuclio.pull_deploy_status_default_interval = 0
project = mlrun.load_project(".")
template = [{"role": "user", "content": "What is the capital of {country}?"}]
model = project.log_model("llm", model_url="openai://onnx", default_config={"temperature": 0})
prompt = project.log_llm_prompt("capital", prompt_template=template, model_artifact=model)
remote_step(project.get_function("genai-serving")).add_model(
    "capital", "RemoteModel", "asyncio", model_artifact=prompt, result_path="output"
)

def refusal(function):
    try:
        project.deploy_function(function)
    except ModelError as error:
        print("REFUSED", error)

refusal("genai-serving")
project.set_secrets({"GENAI_SERVING_API_KEY": "sk-never-shown"})
project.deploy_function("genai-serving")

fn = project.set_function(
    "src/onnx_genai_serving.py", name="alone", kind="serving", image="mlrun/mlrun",
    requirements=["huggingface_hub", "onnxruntime_genai"],
)
fn.add_model("mymodel", class_name="OnnxGenaiModelServer", model_name="some/repo", model_path="folder")
project.deploy_function(fn)
make_deployable(fn, volume="models", package="git+https://example.org/genai-serving@v1")
project.deploy_function(fn)

mlrun.get_run_db().user = "someone"  # as for an API that needs credentials
project.deploy_function("genai-serving")

fn.spec.build.commands.append("echo " + "x" * 250_000)
refusal(fn)
"""

# Nuclio's wrapper: import the source, call `init_context` in the event loop, and await the handler.
START = """
import asyncio, json, sys, nuclio_sdk, main

async def start():
    trigger = nuclio_sdk.TriggerInfo("http", "http")
    context = nuclio_sdk.Context(nuclio_sdk.Logger(level=40), nuclio_sdk.Platform("local"), 0, trigger)
    main.init_context(context)

    def call(path, body):
        event = nuclio_sdk.Event(json.dumps(body).encode(), "", trigger, method="POST", path=path, _id="1")
        event.headers = {"X-API-Key": "sk-secret"}
        return main.handler(context, event)

    for path, body in json.loads(sys.argv[1]).items():
        output = await call(path, body)
        if path.startswith("/v1"):  # the last, whose stream is still open
            ending = asyncio.ensure_future(context.platform._on_signal("termination"))
            await asyncio.sleep(0.2)
            print("ENDING", ending.done(), (await call(path, body)).status_code)
        async for part in nuclio_sdk.Response.from_entrypoint_output_async(json.dumps, output):
            print("REPLY", path, part)
    await ending

asyncio.run(start())
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory, smol_repo):
    models = {"mymodel": smol_repo, "sentiment": SENTIMENT, "gpt": "openai://onnx"}
    folder = copy_project(tmp_path_factory.mktemp("project"), models=models)
    with mlrun_api() as api:
        environment = os.environ | {"MLRUN_DBPATH": api.url, "OPENAI_API_KEY": "sk-never-shown"}
        api.printed = subprocess.check_output(
            [sys.executable, "-c", DEPLOY], cwd=folder, env=environment, text=True
        )
        assert "sk-never-shown" not in json.dumps(api.stored) + (folder / "project.yaml").read_text()
        yield api


@pytest.fixture
def image(tmp_path, kernels):
    """An environment that has the libraries, to save installing them, but not our package."""
    venv.create(tmp_path / "image")
    (site_packages,) = (tmp_path / "image").glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    new_cache(tmp_path / "cache/genai-serving", kernels)
    base = {name: value for name, value in os.environ.items() if name != "GENAI_SERVING_CACHE"}
    base |= {"PATH": f"{tmp_path}/image/bin:{base['PATH']}", "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(*command, **environment):
        return subprocess.run(command, cwd=tmp_path, env=base | environment, capture_output=True, text=True)

    def start(function, requests, **environment):
        (tmp_path / "main.py").write_bytes(base64.b64decode(function["spec"]["build"]["functionSourceCode"]))
        spec = mlrun.new_function(runtime=function)._get_serving_spec()
        return run("python", "-c", START, json.dumps(requests), SERVING_SPEC_ENV=spec, **environment)

    run.start = start
    return run


def test_the_spec_suits_a_batching_model(api):
    for spec in (api.deployed[0]["spec"], api.deployed[2]["spec"]):
        trigger = spec["config"]["spec.triggers.http"]
        assert (trigger["mode"], trigger["maxWorkers"], trigger["attributes"]["streamingFlushPeriod"]) == (
            "async",
            1,
            "10ms",
        )
        assert (spec["readiness_timeout"], spec["min_replicas"], spec["max_replicas"]) == (1800, 1, 4)
        assert spec["resources"]["requests"]["memory"] == spec["resources"]["limits"]["memory"] == "10Gi"
        assert trigger["annotations"]["nginx.ingress.kubernetes.io/proxy-body-size"] == str(32 * 2**20)
        assert trigger["workerTerminationTimeout"] == "1800s"
        assert len(json.dumps(spec)) < 20_000
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "models"}
    assert spec["build"]["commands"][-1].endswith("--no-deps -- git+https://example.org/genai-serving@v1")
    assert any("--memory-gb=10.0" in command for command in api.deployed[0]["spec"]["build"]["commands"])


def test_what_would_fail_on_the_cluster_is_refused_before_it_is_sent(api):
    keyless, large = (line for line in api.printed.splitlines() if line.startswith("REFUSED"))
    assert "set the secret GENAI_SERVING_API_KEY, or the parameter allow_unauthenticated" in keyless
    assert "244 of them in commands" in large
    assert len(api.deployed) == 4


def test_the_built_image_starts_with_no_hub_and_answers(api, image, server):
    for command in api.deployed[0]["spec"]["build"]["commands"]:
        built = image("sh", "-c", command)
        assert built.returncode == 0, built.stderr

    question = "What is the capital of France?"
    requests = {
        "/v2/models/mymodel/infer": {"inputs": [question]},
        "/v2/models/sentiment/infer": {"inputs": ["Lovely"]},
        "/v2/models/capital/infer": {"country": "Italy"},
        "/v1/chat/completions": {
            "model": "gpt",
            "stream": True,
            "max_tokens": 3,
            "messages": [{"role": "user", "content": question}],
        },
    }
    environment = {"MLRUN_DBPATH": api.url, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "empty"}
    # Project secrets reach a function as environment variables.
    keyless = image.start(api.deployed[0], requests, **environment)
    assert "anyone who reaches this function" in keyless.stderr.splitlines()[-1]
    secrets = {
        "GENAI_SERVING_API_KEY": "sk-secret",
        "OPENAI_API_KEY": "key",
        "OPENAI_BASE_URL": f"{server.url}/v1",
    }
    started = image.start(api.deployed[0], requests, **environment, **secrets)
    replies = [line for line in started.stdout.splitlines() if line.startswith("REPLY")]
    assert len(replies) > 5, started.stderr
    for reply, word in zip(replies, ["Paris", "POSITIVE", "Rome", "text/event-stream"], strict=False):
        assert word in reply
    assert ("ENDING False 503" in started.stdout, started.returncode) == (True, 0)
    assert not [work for work in ("Quantising", "Compiling") if work in started.stderr]


def test_where_the_builder_may_not_use_the_api_the_function_fetches_the_package(api, image):
    libraries, fetch = api.deployed[3]["spec"]["build"]["commands"]
    assert "pip install" in libraries
    assert image("sh", "-c", fetch).returncode == 0
    helper = "subprocess.run([sys.executable, '-m', 'genai_serving', '--help'], check=True)"
    code = f"import hf_serving, subprocess, sys; print(hf_serving.HuggingFaceModelServer); {helper}"
    started = image("python", "-c", code, MLRUN_DBPATH=api.url)
    assert ("HuggingFaceModelServer" in started.stdout, started.returncode) == (True, 0), started.stderr


def test_the_file_alone_names_the_line_to_add(api, image):
    assert "make_deployable(fn)" in image.start(api.deployed[1], {}).stderr.splitlines()[-1]
