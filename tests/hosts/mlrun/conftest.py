import mlrun
import pytest

from tests.support.project import copy_project


@pytest.fixture
def load_project(tmp_path, monkeypatch, server):
    """The project, with our own server as OpenAI."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-shown")
    monkeypatch.chdir(copy_project(tmp_path))
    return lambda **parameters: mlrun.load_project(".", parameters=parameters)
