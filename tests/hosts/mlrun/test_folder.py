"""`serve --project` on a user's own project."""

import json

import pytest

from genai_serving.core.errors import ModelError
from genai_serving.hosts.mlrun.deploy.folder import load_function
from tests.support.command import serving
from tests.support.project import copy_project
from tests.support.senders import over_http

SETUP = """
def setup(project):
    project.set_function("steps.py", name="train", kind="job")
    for name in ("chat", "shout"):
        function = project.set_function("steps.py", name=name, kind="serving")
        function.set_topology("flow").to(name=name, handler=name).respond()
    return project
"""
STEPS = """
from words import LOUD

def chat(body):
    return body

def shout(body):
    return {"text": body["text"].upper() + LOUD}
"""


@pytest.fixture
def mine(tmp_path):
    files = {"project_setup.py": SETUP, "steps.py": STEPS, "words.py": "LOUD = '!'"}
    for name, text in (files | {"project.yaml": "metadata:\n  name: mine\n"}).items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_chosen_function_with_none_of_our_classes_is_served_behind_the_key(mine):
    with serving("--project", mine, "--function", "shout") as (url, _):
        assert json.loads(over_http(url)("/", {"text": "hi"})[1]) == {"text": "HI!"}
    with serving("--project", mine, "--function", "shout", "--api-key", "sk-secret") as (url, _):
        assert over_http(url)("/", {"text": "hi"})[0] == 401


@pytest.mark.parametrize(
    ("name", "models", "cause"),
    [
        (None, {}, "choose with --function among chat, shout"),
        ("talk", {}, "no function talk; it has: train, chat, shout"),
        ("train", {}, "train is not a serving function"),
        ("chat", {"m": {"model": "openai://gpt"}}, "which the function chat does not read"),
    ],
)
def test_a_function_that_cannot_be_served_is_one_line(mine, name, models, cause):
    with pytest.raises(ModelError, match=cause):
        load_function(mine, name, models)


def test_a_function_whose_graph_the_file_has_forgotten(mine):
    (mine / "project_setup.py").unlink()
    (mine / "project.yaml").write_text(
        "spec:\n  functions:\n  - {name: chat, url: steps.py, kind: serving}\n"
    )
    with pytest.raises(ModelError, match=r"add them in project_setup\.py"):
        load_function(mine, None, {})


def test_a_folder_with_nothing_but_a_list_of_models(tmp_path, smol):
    (tmp_path / "project.yaml").write_text(f"spec:\n  params:\n    models:\n      smol: {smol}\n")
    with serving("--project", tmp_path) as (url, _):
        assert (
            "Paris"
            in over_http(url)("/v2/models/smol/infer", {"inputs": ["What is the capital of France?"]})[1]
        )
    assert [file.name for file in tmp_path.iterdir()] == ["project.yaml"]


def test_a_project_file_reads_the_same_as_windows_saves_it_or_is_named(tmp_path):
    file = copy_project(tmp_path) / "project.yaml"
    text = file.read_text()
    clean = load_function(tmp_path, None, {}).spec.graph["local"].to_dict()
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_function(tmp_path, None, {}).spec.graph["local"].to_dict() == clean
    file.write_text(text, encoding="utf-16")
    with pytest.raises(ModelError, match=r"project\.yaml is not YAML in UTF-8"):
        load_function(tmp_path, None, {})
