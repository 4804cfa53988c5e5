"""Phi-3's repo, as published, on a stand-in hub."""

import shutil

import pytest

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.manifest import Manifest
from genai_serving.prepare.source import find_source
from tests.support.command import run
from tests.support.hub import REPO, TOKEN, hub

FAST_CPU = "cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4"
FOLDERS = [
    "cpu_and_mobile/cpu-int4-rtn-block-32",
    FAST_CPU,
    "cuda/cuda-fp16",
    "cuda/cuda-int4-rtn-block-32",
    "directml/directml-int4-awq-block-128",
]


@pytest.fixture(scope="module")
def repo(published, tmp_path_factory):
    root = tmp_path_factory.mktemp("repo")
    for folder in FOLDERS:
        shutil.copytree(published("phi3-4k", "int4"), root / folder)
    shutil.copy(root / FAST_CPU / "config.json", root)
    return root


@pytest.fixture
def stand_in(repo, published):
    with hub({"main": repo, "v2": published("phi3-128k", "int4")}) as server:
        yield server


@pytest.fixture
def prepare(stand_in, tmp_path):
    def command(*options, out="out", **environment):
        homes = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
        environment = {"HF_ENDPOINT": stand_in.url, "HF_TOKEN": TOKEN} | homes | environment
        return run("prepare", REPO, "--out", tmp_path / out, "--device", "cpu", *options, **environment)

    return command


def test_only_the_folder_asked_for_is_downloaded_and_then_works_offline(prepare, stand_in):
    assert prepare("--subfolder", FOLDERS[0]).returncode == 0
    assert {name.rpartition("/")[0] for name in stand_in.requested} == {FOLDERS[0]}
    assert not any(name.endswith(".py") for name in stand_in.requested)
    assert prepare("--subfolder", FOLDERS[0], out="again", HF_HUB_OFFLINE="1").returncode == 0
    assert prepare("--subfolder", FAST_CPU, out="other", HF_HUB_OFFLINE="1").returncode == 1


def test_with_no_folder_the_choice_is_logged(prepare):
    assert f"Chose the folder {FAST_CPU} for cpu" in prepare().stderr


def test_a_wrong_folder_lists_the_right_ones(prepare, stand_in):
    assert f"its folders are: {', '.join(FOLDERS)}" in prepare("--subfolder", "cpu-int4").stderr
    assert not stand_in.requested


def test_revision_and_token(prepare, tmp_path):
    assert "HF_TOKEN" in prepare(HF_TOKEN="wrong").stderr
    assert "no revision 'v3'" in prepare("--revision", "v3").stderr
    assert prepare("--revision", "v2").returncode == 0
    assert Manifest.read(tmp_path / "out").architecture.context == 131072


def test_a_gated_repo_lists_its_files_and_then_names_the_token(prepare, stand_in):
    stand_in.gated = True
    assert "is gated: accept its terms on the hub, and set HF_TOKEN" in prepare().stderr


def test_named_templates_are_downloaded_and_prepared(prepare, stand_in, published, tmp_path):
    stand_in.revisions["main"] = repo = shutil.copytree(published("phi3-4k", "int4"), tmp_path / "repo")
    (repo / "additional_chat_templates").mkdir()
    (repo / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}{{ messages }}")
    (repo / "chat_template.jinja").write_text("{{ messages }}")
    assert prepare().returncode == 0
    assert "additional_chat_templates/tool_use.jinja" in Manifest.read(tmp_path / "out").checksums


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (["config.json", "pytorch_model.bin"], "call save_pretrained"),
        (["adapter_config.json", "adapter_model.safetensors"], "merge_and_unload"),
        (["config.json", "model.safetensors", "adapter_config.json"], "merge_and_unload"),
    ],
)
def test_what_is_not_read_names_the_remedy(tmp_path, files, remedy):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(ModelError, match=remedy):
        find_source(ModelSettings(model=str(tmp_path)), "cpu")


@pytest.mark.parametrize(
    ("subfolder", "device", "expected"),
    [
        (None, "cuda", "cuda/cuda-int4-rtn-block-32"),
        (".", "cpu", FAST_CPU),
        ("cpu_and_mobile", "cpu", FAST_CPU),
        ("./cuda/cuda-fp16/", "cuda", "cuda/cuda-fp16"),
        ("cuda\\cuda-fp16", "cuda", "cuda/cuda-fp16"),
    ],
)
def test_choosing_in_a_local_clone(repo, subfolder, device, expected):
    assert find_source(ModelSettings(model=str(repo), subfolder=subfolder), device) == repo / expected
