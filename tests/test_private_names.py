"""The private names in the files that may use them are still their libraries'."""

import importlib
import re
from pathlib import Path

import pytest
import torch

from tests.support.project import ROOT, on_mlrun

FILES = {
    "hosts/mlrun/compat/mlrun.py": [
        "mlrun.serving",
        "mlrun.db",
        "mlrun.datastore",
        "mlrun.runtimes",
        "mlrun.utils",
    ],
    "hosts/mlrun/compat/storey.py": ["storey", "threading"],
    "system/transformers_compat.py": [
        "transformers.utils",
        "transformers.pipelines",
        "transformers.modeling_utils",
    ],
}


def private_names(text):
    return set(re.findall(r'(?:\.|import |")(_[A-Za-z]\w*)', text))


def source_of(name):
    file = Path(importlib.import_module(name).__file__)
    return "".join(
        each.read_text() for each in (file.parent.rglob("*.py") if file.stem == "__init__" else [file])
    )


def used_in(file):
    names = private_names((ROOT / "src/genai_serving" / file).read_text())
    assert names
    return names


@pytest.mark.parametrize("file", [on_mlrun(file) if "mlrun" in file else file for file in FILES])
def test_no_private_name_has_moved(file):
    known = set(re.findall(r"\b_\w+", "".join(map(source_of, FILES[file]))))
    assert used_in(file) - known == set()


def test_torch_has_its_private_operators():
    assert [name for name in used_in("system/torch_compat.py") if not hasattr(torch.ops.mkldnn, name)] == []


@pytest.mark.mlrun
def test_nuclios_sdk_keeps_the_way_to_its_wrapper():
    assert "_control_callback" in used_in("hosts/mlrun/compat/nuclio.py") & private_names(
        source_of("nuclio_sdk")
    )
