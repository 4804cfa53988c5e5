import functools
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import openai
import pytest
from hypothesis import settings
from tokenizers import Tokenizer

from genai_serving.core.settings import ModelSettings
from genai_serving.engine.sampling import Sampler
from genai_serving.prepare.native import checkpoint
from genai_serving.prepare.onnx import convert
from genai_serving.prepare.source import find_source
from genai_serving.server import Server
from tests.support import tiny, warm
from tests.support.command import new_cache, serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# MLRun needs an older Python, so `make test` runs these files, and the tests marked `mlrun`, on that.
MLRUN_TESTS = re.compile(r"tests/(hosts/mlrun|test_(hf_serving|manual|notebooks|onnx_genai_serving))")


def pytest_ignore_collect(collection_path):
    return True if MLRUN_TESTS.search(collection_path.as_posix()) and not find_spec("mlrun") else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two halves of about equal length for `make test`, each of which builds its own fixtures once."""
    for item in items:
        if MLRUN_TESTS.match(item.nodeid):
            item.add_marker(pytest.mark.mlrun)
        exports = re.match(
            r"tests/(backends|engine|prepare|runners|text|test_cli|hosts/mlrun/test_one)", item.nodeid
        )
        item.add_marker(pytest.mark.xdist_group("exports" if exports else "servers"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory, kernels, worker_id):
    """One for the whole run, so that its workers prepare the real model once."""
    run = tmp_path_factory.getbasetemp() / ("." if worker_id == "master" else "..")
    with suppress(FileExistsError):
        new_cache(run / "cache", kernels)
    os.environ["GENAI_SERVING_CACHE"] = str((run / "cache").resolve())


@pytest.fixture(scope="session", autouse=True)
def _warm_helpers():
    convert.subprocess = checkpoint.subprocess = warm


@pytest.fixture(scope="session")
def kernels(pytestconfig):
    """Compiled once for every process and run. An entry's name has a digest of its source."""
    return pytestconfig.cache.mkdir("kernels")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def smol_repo():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smol(smol_repo) -> Path:
    """The safetensors of a real model."""
    return find_source(ModelSettings(model=smol_repo), "cpu")


@pytest.fixture(scope="session")
def url(smol_repo):
    with serving(smol_repo, "--name", "smol") as (url, _):
        yield url


@pytest.fixture(scope="session")
def server(smol):
    """One model on each backend. The remote one's upstream is this same server."""
    with Server(smol, name="onnx") as server:
        server.load(smol, name="torch", task="text-generation")
        server.load("sentence-transformers/all-MiniLM-L6-v2", name="minilm")
        os.environ.update(LOOPBACK_BASE_URL=f"{server.start()}/v1", LOOPBACK_API_KEY="sk-loopback")
        server.load("openai://onnx", name="remote", secret_prefix="LOOPBACK")
        server.load("openai://minilm", name="remote-minilm", secret_prefix="LOOPBACK")
        yield server


@pytest.fixture(params=["onnx", "torch", "remote"])
def model(request):
    return request.param


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def chat(client, model):
    def create(messages=({"role": "user", "content": "What is the capital of France?"},), **options):
        defaults = {"model": model, "temperature": 0, "max_tokens": 30}
        return client.chat.completions.create(messages=list(messages), **defaults | options)

    return create


@pytest.fixture
def script(smol, monkeypatch):
    """Makes every following answer say the text given, which so small a model would not say of itself."""
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))

    def say(text):
        tokens = tokenizer.encode(f"{text}<|im_end|>").ids
        monkeypatch.setattr(Sampler, "_pick", lambda sampler, _: tokens[sampler._chosen.total()])
        return tokens

    return say


@pytest.fixture(scope="session")
def safetensors(tmp_path_factory):
    @functools.cache
    def folder_of(family):
        folder = tmp_path_factory.mktemp(family)
        tiny.write_safetensors(family, folder)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def published(tmp_path_factory, safetensors):
    @functools.cache
    def folder_of(family, *options):
        folder = tmp_path_factory.mktemp(family) / "export"
        tiny.write_early_export(safetensors(family), folder, *options)
        return folder

    return folder_of
