import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.command import new_cache, run, serving
from tests.support.project import copy_project, on_mlrun


def without(folder, *modules):
    """An environment in which the modules are as if not installed."""
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))")
    return {"PYTHONPATH": str(folder)}


def test_a_hub_model_needs_no_torch_and_its_folder_no_network(smol_repo, tmp_path, kernels):
    base_install = without(tmp_path, "torch", "mlrun", "onnxruntime_genai.models")
    assert run("prepare", smol_repo, "--out", tmp_path / "first", **base_install).returncode == 0
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    bare = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hub"),
        "GENAI_SERVING_CACHE": str(new_cache(tmp_path / "cache", kernels)),
    }
    with serving(moved, **bare, **base_install) as (url, server):
        log = server.log()
        reply = httpx.post(
            f"{url}/v2/models/moved/infer", json={"inputs": ["What is the capital of France?"]}
        )
    assert "Paris" in reply.json()["outputs"][0]["prediction"]
    assert "int6 on cpu, with the native runner" in log


def test_without_torch_an_export_prepares_and_the_builder_names_the_extra(published, safetensors, tmp_path):
    environment = without(tmp_path, "torch")
    assert (
        run("prepare", published("phi3-4k", "int4"), "--out", tmp_path / "a", **environment).returncode == 0
    )
    assert (
        "[torch]"
        in run("prepare", safetensors("olmo-clipped"), "--out", tmp_path / "b", **environment).stderr
    )


def test_processes_that_start_together_prepare_once(published, tmp_path, kernels):
    export, cache = published("phi3-4k", "int4"), new_cache(tmp_path, kernels)

    def log_of_a_start(_):
        with serving(export, GENAI_SERVING_CACHE=str(cache)) as (_, server):
            return server.log()

    with ThreadPoolExecutor() as pool:
        assert sum("Comparing it" in log for log in pool.map(log_of_a_start, range(3))) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["./no-such-folder"], "./no-such-folder is not a folder"),
        (["nobody/no-such-model"], "nobody/no-such-model is not a folder, and the hub"),
        (["any", "--threads", "0"], "threads: Input should be greater than 0"),
        (["any", "--host", "0.0.0.0"], "give an API key, or allow-unauthenticated"),
        (["any", "--api-key", " "], "api_key: should be ASCII text, and not empty"),
        (["any", "--device", "cuda"], "pip install 'onnxruntime-genai-cuda"),
    ],
)
def test_a_failure_is_one_clear_line(arguments, cause):
    result = run("serve", *arguments, "--port", "0", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause in line


def test_a_taken_port_is_reported_before_any_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in run("serve", "./any", "--port", taken.getsockname()[1]).stderr


def test_the_request_that_a_start_prints_can_be_pasted(smol):
    with serving(smol, "--api-key", "sk-pasted") as (_, server):
        command = server.log().partition("Try it: ")[2]
        reply = json.loads(subprocess.check_output(f"API_KEY=sk-pasted; {command}", shell=True))
    # It samples with no seed, so the words differ from run to run.
    assert (reply["object"], reply["usage"]["prompt_tokens"]) == ("chat.completion", 37)


def test_help_needs_none_of_the_slow_libraries(tmp_path):
    slow = without(tmp_path, "torch", "mlrun", "transformers", "onnxruntime", "numpy", "openai")
    assert "--max-queue" in run("serve", "--help", **slow).stdout


@pytest.mark.parametrize(
    ("in_project", "flags", "limit"),
    [
        (None, ["--max-n", 128], 128),
        (None, [], 2),
        on_mlrun({"max_n": 3}, ["--max-n", 128], 128),
        on_mlrun({"max_n": 3}, [], 3),
    ],
)
def test_a_flag_beats_the_project_which_beats_the_variable(smol, tmp_path, in_project, flags, limit):
    what = (
        ["--project", copy_project(tmp_path, models={"m": str(smol)}, limits=in_project)]
        if in_project
        else [smol]
    )
    with serving(*what, *flags, GENAI_SERVING_MAX_N="2") as (url, _):
        assert f"max_n is {limit}" in httpx.post(f"{url}/v1/completions", json={"prompt": "a", "n": 500}).text
