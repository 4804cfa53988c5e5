"""Milliseconds for one request of each feature through each host, at a usual size and at ten times that.

python -m benchmarks.features [HOST...]
"""

import base64
import io
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import mlrun
import numpy as np
from PIL import Image
from transformers import TokenizersBackend

from benchmarks.compare import row
from benchmarks.hosts import FACTS
from benchmarks.workloads import Prose
from genai_serving.server import Server
from tests.support.command import serving
from tests.support.project import SENTIMENT, copy_project
from tests.support.ray_cluster import ray_cluster
from tests.support.recordings import recorded
from tests.support.runpod_queue import worker
from tests.support.senders import over_http, through_mock, through_runpod

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    "smol": {"model": SMOL},
    "remote": {"model": "openai://smol"},
    "embedding": {"model": "sentence-transformers/all-MiniLM-L6-v2", "task": "embedding"},
    "sentiment": SENTIMENT,
    **{
        task: {"model": model, "task": task}
        for task, model in {
            "text-generation": "openai-community/gpt2",
            "ner": "dslim/bert-base-NER",
            "zero-shot-classification": "cross-encoder/nli-MiniLM2-L6-H768",
            "fill-mask": "distilbert/distilbert-base-uncased",
            "feature-extraction": "sentence-transformers/all-MiniLM-L6-v2",
            "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
            "summarization": "google-t5/t5-small",
            "image-classification": "google/vit-base-patch16-224",
            "automatic-speech-recognition": "openai/whisper-tiny",
        }.items()
    },
}
# These serve one model each.
LONE_HOSTS = ("runpod", "ray")


def encoded(write):
    write(file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()


def requests(prose, size):
    """For each feature, its model, path and body. Answers have 16 tokens at either size."""
    answer = {"model": "smol", "max_tokens": 16, "seed": 1}

    def chat(tokens=50 * size, **options):
        body = answer | {"messages": [{"role": "user", "content": prose.take(tokens)}]} | options
        return body["model"], "/v1/chat/completions", body

    def complete(**options):
        return (
            "smol",
            "/v1/completions",
            answer | {"prompt": prose.take(50 * size), "ignore_eos": True} | options,
        )

    def infer(model, each, count=4, **parameters):
        return (
            model,
            f"/v2/models/{model}/infer",
            {"inputs": [each() for _ in range(count * size)], **parameters},
        )

    def sentence():
        return prose.take(30)

    tools = [{"function": {"name": f"tool_{n}", "description": prose.take(20)}} for n in range(size)]
    noise = np.random.default_rng().random
    image = encoded(
        lambda file: Image.fromarray((noise((480, 640, 3)) * 255).astype("u1")).save(file, "JPEG")
    )
    sound = encoded(lambda file: file.write(recorded(noise(48_000) / 100, "wav")))
    short = {"max_new_tokens": 16, "min_new_tokens": 16}
    return {
        "infer": infer("smol", sentence, 1, search_options={"min_length": 76, "max_length": 76}),
        "chat": chat(ignore_eos=True),
        "chat, streamed": chat(ignore_eos=True, stream=True),
        "n": chat(50, ignore_eos=True, n=2 * size),
        "completions": complete(),
        "tools": chat(20, tools=tools, tool_choice="required"),
        "schema": chat(guided_json=FACTS),
        "logprobs": chat(ignore_eos=True, logprobs=True, top_logprobs=20),
        "prompt logprobs": complete(echo=True, logprobs=5),
        "remote": chat(ignore_eos=True, model="remote"),
        "embeddings": (
            "embedding",
            "/v1/embeddings",
            {"model": "embedding", "input": [sentence() for _ in range(16 * size)]},
        ),
        "text-generation": infer("text-generation", sentence, 1, parameters=short),
        "classification": infer("sentiment", sentence),
        "ner": infer("ner", sentence),
        "zero-shot": infer(
            "zero-shot-classification", sentence, 1, parameters={"candidate_labels": list("abcd")}
        ),
        "fill-mask": infer("fill-mask", lambda: f"{sentence()} [MASK]."),
        "feature-extraction": infer("feature-extraction", sentence),
        "question-answering": infer(
            "question-answering", lambda: prose.take(120), 1, parameters={"question": "What is it?"}
        ),
        "summarization": infer(
            "summarization", lambda: prose.take(120), 1, parameters=short | {"min_length": 0}
        ),
        "image": infer("image-classification", lambda: image, 1),
        "speech": infer(
            "automatic-speech-recognition",
            lambda: sound,
            1,
            parameters={"generate_kwargs": {"max_new_tokens": 8}},
        ),
    }


def sender(host, folder, start):
    if host == "runpod":
        jobs = start(worker(folder, HF_MODEL_NAME=SMOL, SERVED_MODEL_NAME="smol"))
        return through_runpod(jobs)
    if host == "ray":
        return over_http(start(ray_cluster(SMOL, folder)).serve)
    if host == "plain":
        server = start(Server())
        for name, settings in MODELS.items():
            server.load(name=name, **settings)
        return over_http(server.start())
    project = copy_project(folder, models=MODELS)
    if host == "project":
        return over_http(start(serving("--project", project))[0])
    return through_mock(mlrun.load_project(str(project)).get_function("genai-serving").to_mock_server())


def milliseconds(send, path, body):
    started = time.perf_counter()
    status, text = send(path, body)
    assert status == 200, text
    return round(1000 * (time.perf_counter() - started))


def main():
    hosts = sys.argv[1:] or ["plain", "project", "mock", *LONE_HOSTS]
    prose = Prose(TokenizersBackend.from_pretrained(SMOL).backend_tokenizer, random.randrange(10**6))
    rounds, cells = [requests(prose, size) for size in (1, 1, 10)], {}
    with serving(SMOL, "--name", "smol", "--max-batch", 1) as (upstream, _):
        os.environ.update(OPENAI_BASE_URL=f"{upstream}/v1", OPENAI_API_KEY="unused")
        for host in hosts:
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                send = sender(host, Path(folder), stack.enter_context)
                for feature, (model, *_) in rounds[0].items():
                    if model == "smol" or host not in LONE_HOSTS:
                        salt = {"cache_salt": host} if model == "remote" else {}
                        _, usual, large = (
                            milliseconds(send, each[feature][1], each[feature][2] | salt) for each in rounds
                        )
                        cells[feature, host] = f"{usual} / {large}"
    row("Feature", *hosts)
    row(*["---"] * (len(hosts) + 1))
    for feature in rounds[0]:
        row(feature, *(cells.get((feature, host), "") for host in hosts))


if __name__ == "__main__":
    main()
