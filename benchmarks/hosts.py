"""The chat workload through another host, or with a JSON schema, in turns with the plain server.

python -m benchmarks.hosts project|guard|schema|runpod|ray
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from transformers import TokenizersBackend

from benchmarks.compare import measure, template_length
from benchmarks.workloads import SMOL, WORKLOADS, Prose, request_bodies
from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.cache import prepared_folder
from tests.support.command import serving
from tests.support.project import copy_project
from tests.support.ray_cluster import ray_cluster
from tests.support.runpod_queue import worker

CHAT = WORKLOADS["chat"]
FACT = {
    "properties": {"topic": {"type": "string"}, "detail": {"type": "string"}},
    "required": ["topic", "detail"],
}
# Too long to finish, so that every answer has the workload's length.
FACTS = {"type": "array", "items": {"type": "object", "additionalProperties": False} | FACT, "minItems": 50}
# What is added to the project's files for a step that reads every request.
GUARD = {
    "src/genai_function.py": """
class Guard:
    def do(self, body):
        if "forbidden word" in str(body):
            raise ValueError("refused")
        return body
""",
    "project_setup.py": """
from genai_serving.mlrun import step_before

def setup(project):
    step_before(set_function(project, "src/genai_function.py"), "Guard")
    return project
""",
}


def over_http(*urls, **options):
    async def run(bodies):
        changed = [[body | options for body in requests] for requests in bodies]
        shares = [measure(url, CHAT, changed[index :: len(urls)]) for index, url in enumerate(urls)]
        # The slowest share decides when all is done.
        return len(urls) * min(await asyncio.gather(*shares))

    return lambda bodies: asyncio.run(run(bodies))


def over_runpod(jobs):
    def client(requests):
        for body in requests:
            assert (
                "output"
                in jobs.submit({"openai_route": "/v1/chat/completions", "openai_input": body}).result()
            )

    def run(bodies):
        started = time.perf_counter()
        with ThreadPoolExecutor(len(bodies)) as pool:
            list(pool.map(client, bodies))
        return CHAT.clients * CHAT.requests * CHAT.tokens_out / (time.perf_counter() - started)

    return run


def contenders(kind, model, scratch, start):
    if kind == "ray":
        cores, urls = os.sched_getaffinity(0), []
        for core in sorted(cores)[:2]:
            os.sched_setaffinity(0, {core})  # the server inherits it
            urls.append(start(serving(model))[0])
        os.sched_setaffinity(0, cores)
        return over_http(start(ray_cluster(model, scratch)).serve), over_http(*urls)
    plain = over_http(start(serving(model))[0])
    if kind in ("project", "guard"):
        project = copy_project(scratch, models={"mymodel": str(model)})
        for file, text in GUARD.items() if kind == "guard" else ():
            (project / file).write_text((project / file).read_text() + text)
        return over_http(start(serving("--project", project))[0]), plain
    if kind == "runpod":
        return over_runpod(start(worker(scratch, HF_MODEL_NAME=str(model)))), plain
    return over_http(start(serving(model))[0], ignore_eos=False, guided_json=FACTS), plain


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["project", "guard", "schema", "runpod", "ray"])
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--rounds", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()

    model = prepared_folder(ModelSettings(model=arguments.model))
    tokenizer = TokenizersBackend.from_pretrained(model)
    prose = Prose(tokenizer.backend_tokenizer, random.randrange(10**6))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        both = contenders(arguments.kind, model, Path(scratch), stack.enter_context)
        batches = (request_bodies(CHAT, prose, template_length(tokenizer)) for _ in range(arguments.rounds))
        rounds = [[run(bodies) for run in both] for bodies in batches]
    other, plain = map(statistics.median, zip(*rounds, strict=True))
    print(f"{arguments.kind} {other:.1f} tokens/s, plain {plain:.1f}, ratio {other / plain:.2f}")


if __name__ == "__main__":
    main()
