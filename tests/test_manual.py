"""The manual's examples, page by page, with small models in place of large ones.

Ray's run in `support/ray_cluster.py`. Those that need RunPod's service, Docker or a GPU do not run.
"""

import ast
import asyncio
import inspect
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import mlrun
import pytest
import yaml

from genai_serving.core.settings import ModelSettings
from genai_serving.mlrun import remember_artifacts
from genai_serving.prepare.cache import prepared_folder
from tests.support.command import run, serving
from tests.support.manual import PAGES, examples_of
from tests.support.project import ROOT, SENTIMENT, copy_project

NOT_HERE = re.compile(r"^(make|docker|pip|pytest|python -m benchmarks)|--device cuda|runpod|\bray\b")
PHI3, SUBFOLDER = "microsoft/Phi-3-mini-4k-instruct-onnx", "cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4"


class Reader:
    """Someone who follows one page from its top, and has what that page takes for granted."""

    def __init__(self, stack, model, monkeypatch):
        self._stack, self._model, self._monkeypatch = stack, model, monkeypatch
        self._url, self.names = None, {"__name__": "__main__", "__package__": None}

    def python(self, code):
        code = self._smaller(code).replace("deploy_function(fn)", "deploy_function(fn, mock=True)")
        code = code.replace('deploy_function("genai-serving")', 'deploy_function("genai-serving", mock=True)')
        result = eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), self.names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
        if re.search(r'^fn.add_model\(\s*"mymodel"', code, re.MULTILINE):
            assert self.names["fn"].to_mock_server().test("/v2/models/mymodel", {"inputs": ["Hi"]})["outputs"]

    def sh(self, code):
        for line in re.split(r"\n(?=\w)| && ", code.strip()):
            if not NOT_HERE.search(line):
                self._command(shlex.split(os.path.expandvars(self._smaller(line))))

    def yaml(self, code):
        assert mlrun.load_project(".", parameters=yaml.safe_load(code)).get_function("genai-serving")

    def _command(self, words):
        match words:
            case ["export", setting]:
                self._monkeypatch.setenv(*setting.split("="))
            case ["genai-serving", "serve", *arguments] | ["OPENAI_API_KEY=...", _, "serve", *arguments]:
                self._stack.close()
                self._url, _ = self._stack.enter_context(serving(*arguments))
            case ["genai-serving", *arguments]:
                assert run(*arguments).returncode == 0
            case ["curl", *_]:
                subprocess.run([*words, "--fail-with-body", "--silent"], check=True)
            case _:
                pytest.fail(f"no way to run {words}")

    def _smaller(self, code):
        code = re.sub(f"{PHI3}|HuggingFaceTB/SmolLM2-360M-Instruct", str(self._model), code)
        return code.replace(SUBFOLDER, ".").replace("http://127.0.0.1:8080", self._url or "")


def take_for_granted(page, reader, model):
    if page == "docs/api.md":
        reader.sh(f"genai-serving serve {model} --name mymodel --max-context 256")
    elif page == "docs/mlrun.md":
        remember_artifacts()
        Path("smol").symlink_to(model)
        project = mlrun.new_project("manual", context="src")
        function = project.set_function("genai_function.py", name="manual", kind="serving")
        reader.names |= {"project": project, "fn": function}
    elif page == "docs/remote.md":
        project = mlrun.load_project(".", parameters={"models": {"gpt": "openai://onnx"}})
        template, llm = (
            [{"role": "user", "content": "Hi"}],
            project.log_model("llm", model_url="openai://onnx"),
        )
        reader.names |= {
            "project": project,
            "fn": project.deploy_function("genai-serving", mock=True).function,
            "prompt": project.log_llm_prompt("hi", prompt_template=template, model_artifact=llm),
        }


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_a_pages_examples_run(page, tmp_path, monkeypatch, server, smol):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    model = prepared_folder(ModelSettings(model=str(smol)))
    monkeypatch.chdir(copy_project(tmp_path, models={"sentiment": SENTIMENT}))
    with ExitStack() as stack:
        take_for_granted(page, reader := Reader(stack, model, monkeypatch), model)
        for language, code in examples_of(page):
            if language == "sh" or not NOT_HERE.search(code):
                getattr(reader, language)(code)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings]
