"""The server under strain, with its default settings.

python -m benchmarks.load pause|burst|soak [--project]
"""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
from transformers import TokenizersBackend

from benchmarks.compare import peak_memory
from benchmarks.hosts import FACTS
from benchmarks.workloads import SMOL, Prose
from tests.support.command import serving
from tests.support.project import copy_project

CHAT = "/v1/chat/completions"


def chat(text, **options):
    return {"messages": [{"role": "user", "content": text}]} | options


async def status_of(session, path, body):
    async with session.post(path, json=body) as reply:
        await reply.read()
        return reply.status


async def pause(session, prose, server, options):
    """The longest wait in four streams while a 2,000-token prompt is read."""
    long, arrivals = chat(prose.take(2000), max_tokens=1), [[] for _ in range(4)]

    async def listen(times):
        async with session.post(
            CHAT, json=chat("Tell a story.", ignore_eos=True, stream=True, return_token_ids=True)
        ) as reply:
            async for _ in reply.content.iter_any():
                times.append(time.monotonic())

    streams = [asyncio.create_task(listen(times)) for times in arrivals]
    while min(map(len, arrivals)) < 10:
        await asyncio.sleep(0.1)
    started = time.monotonic()
    await status_of(session, CHAT, long)
    gaps = [b - a for times in arrivals for a, b in itertools.pairwise(times) if b > started]
    print(f"The prompt took {time.monotonic() - started:.1f} s, and the longest pause {max(gaps):.2f} s")
    for stream in streams:
        stream.cancel()


async def burst(session, prose, server, options):
    """1,000 clients at once, and `/health` ten times a second."""
    bodies, started = [chat(prose.take(30), max_tokens=16) for _ in range(1000)], time.monotonic()
    replies, waits = asyncio.gather(*(status_of(session, CHAT, body) for body in bodies)), []
    while not replies.done():
        asked = time.monotonic()
        async with session.get("/health", raise_for_status=True):
            waits.append(time.monotonic() - asked)
        await asyncio.sleep(0.1)
    print(f"Statuses {dict(Counter(await replies))} in {time.monotonic() - started:.0f} s")
    print(f"/health took at most {max(waits):.2f} s; the peak was {peak_memory(str(session._base_url))} MB")


async def soak(session, prose, server, options):
    """24 clients with mixed features, a third of which leave early."""
    outcomes, end = Counter(), time.monotonic() + 60 * options.minutes

    def request():
        text = prose.take(int(2 ** random.uniform(2, 8)))
        body = chat(text, max_tokens=random.randint(1, 48), stream=random.random() < 0.5)
        return random.choice(
            [
                (CHAT, body),
                (CHAT, body | {"n": 3, "seed": 1, "logprobs": True, "top_logprobs": 5, "stop": ["."]}),
                (CHAT, body | {"guided_json": FACTS | {"minItems": random.randint(1, 99)}}),
                (CHAT, body | {"tools": [{"function": {"name": "clock"}}], "tool_choice": "required"}),
                (CHAT, body | {"top_p": 7}),
                ("/v1/completions", {"prompt": [text, text[:40]], "echo": True, "logprobs": 1}),
                ("/v1/responses", {"input": text, "max_output_tokens": 16, "stream": True}),
                ("/v2/models/model/infer", {"inputs": [text[:60]], "search_options": {"max_length": 90}}),
            ]
        )

    async def client():
        while time.monotonic() < end:
            status, patience = "left", random.choice([None, None, random.expovariate(0.5)])
            with suppress(TimeoutError):
                status = await asyncio.wait_for(status_of(session, *request()), patience)
            outcomes[status] += 1

    clients, process = asyncio.gather(*(client() for _ in range(24))), psutil.Process(server.pid)
    for tenth in range(1, 11):
        sizes = [await asyncio.sleep(options.minutes / 5, process.memory_info().rss) for _ in range(30)]
        print(
            f"{tenth * options.minutes / 10:g} min: {sum(sizes) // len(sizes) >> 20} MB, {dict(outcomes)}",
            flush=True,
        )
    await clients


async def run(kind, url, server, options):
    prose = Prose(TokenizersBackend.from_pretrained(options.model).backend_tokenizer, random.randrange(10**6))
    connections, patient = aiohttp.TCPConnector(limit=0, force_close=True), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(url, connector=connections, timeout=patient) as session:
        print(kind.__doc__)
        await kind(session, prose, server, options)


def main():
    kinds = {kind.__name__: kind for kind in (pause, burst, soak)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--project", action="store_true", help="through the MLRun function")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        host = ["--project", copy_project(Path(folder), models={})] if options.project else []
        with serving(options.model, "--name", "model", *host) as (url, server):
            asyncio.run(run(kinds[options.kind], url, server, options))


if __name__ == "__main__":
    main()
