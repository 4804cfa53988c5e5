"""Models on torch, each beside the usual way of running the same model.

python -m benchmarks.pipelines generation|classification
python -m benchmarks.pipelines embeddings    # needs sentence-transformers
"""

import argparse
import asyncio
import base64
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import numpy as np
from transformers import AutoTokenizer, pipeline

from benchmarks.compare import measure, template_length
from benchmarks.workloads import SMOL, WORKLOADS, Prose, request_bodies
from tests.support.command import serving
from tests.support.project import SENTIMENT, copy_project

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS = 16
# A plain MLRun function, served by the same HTTP front as ours.
ONE_CALL_EACH = f"""
import mlrun, transformers

class Plain(mlrun.serving.V2ModelServer):
    def load(self):
        self.pipe = transformers.pipeline("text-classification", "{SENTIMENT["model"]}")

    def predict(self, body):
        return self.pipe(body["inputs"])
"""
ITS_SETUP = """
def setup(project):
    function = project.set_function("plain.py", name="genai-serving", kind="serving")
    function.add_model("sentiment", class_name="Plain", model_path="")
    function.spec.graph_initializer = "genai_serving.hosts.mlrun.runtime.gateway.install"
    return project
"""


async def post_all(url, bodies, clients):
    """Seconds until every body is answered, and the replies."""
    waiting, replies = list(enumerate(bodies)), {}
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def client():
            while waiting:
                index, body = waiting.pop()
                async with session.post(url, json=body) as response:
                    replies[index] = await response.json()

        started = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return time.perf_counter() - started, [replies[index] for index in range(len(bodies))]


def classification(prose, lengths, rounds):
    """Requests a second: 16 clients, each sending one sentence of 8 to 40 tokens at a time."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        ours, plain = (copy_project(Path(scratch, name), models={"sentiment": SENTIMENT}) for name in "ab")
        (plain / "plain.py").write_text(ONE_CALL_EACH)
        (plain / "project_setup.py").write_text(ITS_SETUP)
        urls = [stack.enter_context(serving("--project", folder))[0] for folder in (ours, plain)]
        for _ in range(rounds):
            bodies = [{"inputs": [prose.take(lengths.randint(8, 40))]} for _ in range(256)]
            yield [
                len(bodies) / asyncio.run(post_all(f"{url}/v2/models/sentiment/infer", bodies, CLIENTS))[0]
                for url in urls
            ]


def embeddings(prose, lengths, rounds):
    """Texts a second: 256 texts of 8 to 200 tokens, in one request or one call."""
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(MINILM)
    with serving(MINILM) as (url, _):
        for _ in range(rounds):
            texts = [prose.take(int(2 ** lengths.uniform(3, 7.65))) for _ in range(256)]
            body = {"input": texts, "encoding_format": "base64", "truncate_prompt_tokens": -1}
            ours, (reply,) = asyncio.run(post_all(f"{url}/v1/embeddings", [body], 1))
            started = time.perf_counter()
            expected = peer.encode(texts)
            theirs = time.perf_counter() - started
            vectors = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in reply["data"]]
            print(f"The least cosine is {(vectors * expected).sum(axis=1).min():.6f}")
            yield len(texts) / ours, len(texts) / theirs


def generation(prose, lengths, rounds):
    """Output tokens a second on the chat workload. The pipeline takes a quarter of the requests, in turn."""
    pipe, chat = pipeline("text-generation", SMOL, dtype="float32"), WORKLOADS["chat"]
    options = {"max_new_tokens": chat.tokens_out, "min_new_tokens": chat.tokens_out, "temperature": 0.8}
    with serving(SMOL, "--task", "text-generation") as (url, _):
        for _ in range(rounds):
            bodies = request_bodies(chat, prose, template_length(pipe.tokenizer))
            ours, started = asyncio.run(measure(url, chat, bodies)), time.perf_counter()
            answers = [pipe(first["messages"], do_sample=True, **options) for first, _ in bodies[::2]]
            yield ours, len(answers) * chat.tokens_out / (time.perf_counter() - started)


WORKS = {work.__name__: work for work in (generation, classification, embeddings)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=WORKS)
    parser.add_argument("--rounds", type=int, default=5, help="the median is shown")
    arguments = parser.parse_args()

    prose = Prose(
        AutoTokenizer.from_pretrained("openai-community/gpt2").backend_tokenizer, random.randrange(10**6)
    )
    workload = WORKS[arguments.workload]
    rounds = list(workload(prose, random.Random(), arguments.rounds))
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{workload.__doc__}\nours {ours:.1f}, theirs {theirs:.1f}, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
