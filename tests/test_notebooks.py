import shutil

import nbclient
import nbformat
import pytest

from tests.support.project import ROOT, copy_project

EXPECTED = {
    "guarded": ["is [city].", "(403)"],
    "onnx": ["Paris", "Rome"],
    "pipelines": ["NEGATIVE", "Wie alt"],
    "questions": ["llguidance"],
    "remote": ["Paris", "total_tokens"],
}


@pytest.mark.parametrize("file", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_runs(file, tmp_path, monkeypatch, server, smol_repo):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    text = (
        file.read_text()
        .replace("microsoft/Phi-3-mini-4k-instruct-onnx", smol_repo)
        .replace("HuggingFaceTB/SmolLM2-360M-Instruct", smol_repo)
        .replace("gpt-4o-mini", "onnx")
    )
    (folder := copy_project(tmp_path) / "notebooks").mkdir()
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    notebook = nbclient.execute(nbformat.reads(text, 4), cwd=str(folder))
    # The log goes to stderr, and can come in the middle of a stream.
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
    results = [str(each.get("data") or each.text) for each in outputs if each.get("name") != "stderr"]
    for words in EXPECTED[file.stem]:
        assert words in "".join(results)
