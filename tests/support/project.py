"""A copy of the MLRun project, outside the checkout."""

import shutil
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
SENTIMENT = {
    "model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "task": "text-classification",
}


def on_mlrun(*values):
    """A case of a parametrised test that needs MLRun."""
    return pytest.param(*values, marks=pytest.mark.mlrun)


def copy_project(folder, **parameters):
    (folder / "src").mkdir(parents=True)
    for file in (ROOT / "src").glob("*.py"):
        shutil.copy(file, folder / "src")
    shutil.copy(ROOT / "project_setup.py", folder)
    project = yaml.safe_load((ROOT / "project.yaml").read_text())
    project["spec"]["params"] |= parameters
    (folder / "project.yaml").write_text(yaml.safe_dump(project, sort_keys=False))
    return folder
