import pytest

from tests.support.ray_cluster import ray_cluster
from tests.support.runpod_queue import worker


@pytest.fixture(scope="session")
def runpod(tmp_path_factory, smol_repo):
    variables = {
        "HF_MODEL_NAME": smol_repo,
        "HF_TOKENIZER_NAME": smol_repo,
        "DEVICE": "CPU",
        "MAX_CONCURRENCY": "8",
    }
    with worker(tmp_path_factory.mktemp("runpod"), SERVED_MODEL_NAME="smol", **variables) as jobs:
        yield jobs


@pytest.fixture(scope="module")
def ray(tmp_path_factory, smol):
    with ray_cluster(smol, tmp_path_factory.mktemp("ray")) as cluster:
        yield cluster
