"""project.yaml as people edit it."""

import mlrun
import pytest

from genai_serving.core.errors import ModelError
from genai_serving.hosts.mlrun.deploy.folder import load_function
from tests.support.project import copy_project

START = "kind: project\nmetadata:\n  name: mine\nspec:\n  params:\n"
MODELS = START + "    models:\n      gpt: openai://gpt\n"


@pytest.fixture
def written(tmp_path):
    def write(text):
        (copy_project(tmp_path) / "project.yaml").write_text(text)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (
            "    api_key: sk-secret",
            "api_key would do nothing there: it belongs in the secret GENAI_SERVING_API_KEY",
        ),
        ("    GENAI_SERVING_API_KEY: sk-secret", "belongs in the secret"),
        ("    limits: {api_key: sk-secret}", "belongs in the secret"),
        ("      api_key: sk-secret", "belongs in the secret"),
        ("  apiKey: sk-secret", "belongs in the secret"),
        ("    max_queue: 8", "belongs under spec.params.limits"),
        ("    readiness_secs: 60", "did you mean readiness_seconds"),
        ("    precision: int4", "belongs under one of the models"),
        ("      task: ner", "models.task would do nothing there"),
        ("      limits: {max_queue: 8}", "belongs under spec.params"),
        ("  limits: {max_queue: 8}", "spec.limits would do nothing there"),
        ("limits: {max_queue: 8}", "belongs under spec.params"),
        ("  parameters: {gpu: true}", "did you mean params"),
        ("    ner: {model: dslim/bert-base-NER, task: ner}", "ner looks like a model"),
        ("    other: openai://other", "other looks like a model"),
        ("    smol: HuggingFaceTB/SmolLM2-135M-Instruct", "smol looks like a model"),
        ("  smol: HuggingFaceTB/SmolLM2-135M-Instruct", "smol looks like a model"),
        ("      gpt: openai://other", "line 8: gpt is given twice"),
        ("    memory: 10", "memory: should be a size with its unit"),
    ],
)
def test_a_setting_that_would_do_nothing_is_named_with_its_place(written, rest, message):
    with pytest.raises(ModelError, match=message) as refusal:
        mlrun.load_project(str(written(MODELS + rest)), save=False)
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (MODELS.replace("mine", "My Project"), "project.metadata.name"),
        ("- a", "not a mapping"),
        (START, "params is empty"),
        (START + "    models:\n      - openai://gpt", "not a list"),
        (START + "    models:\n    gpu: true", "models: .*at least 1"),
    ],
)
def test_a_file_of_the_wrong_shape_is_one_line(written, text, message):
    with pytest.raises(ModelError, match=message):
        load_function(written(text), None, {})


def test_the_file_that_mlrun_writes_back_still_loads(written):
    folder = written(MODELS + f"    notes: {'long ' * 100}")
    mlrun.load_project(str(folder), save=False).export(str(folder / "project.yaml"))
    assert list(load_function(folder, None, {}).spec.graph["remote"].class_args["models"]) == ["gpt"]


@pytest.mark.parametrize(
    ("cpu", "memory", "expected"),
    [("1500m", "10GB", (1.5, "10G")), ("2", "1.5 GiB", (2, "1.5Gi")), ("0.5", "512m", (0.5, "512M"))],
)
def test_resources_as_people_write_them_beside_the_owners_own_parameters(written, cpu, memory, expected):
    own = "    dataset: stanfordnlp/imdb\n    training: {model: bert, epochs: 3}\n"
    text = MODELS.replace(START, START + own) + f"    cpu: {cpu}\n    memory: {memory}\n  description: a/b"
    limits = load_function(written(text), None, {}).spec.resources["limits"]
    assert (limits["cpu"], limits["memory"]) == expected
