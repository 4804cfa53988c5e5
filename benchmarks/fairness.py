"""How long a one-token request and `/health` wait beside one large request, on SmolLM2-135M.

python -m benchmarks.fairness [--project] [NAME...]
"""

import argparse
import asyncio
import base64
import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import numpy as np
from transformers import TokenizersBackend

from benchmarks.compare import peak_memory, row
from benchmarks.load import CHAT, chat
from benchmarks.workloads import Prose
from genai_serving.pipelines.audio import decode_audio
from tests.support.command import serving
from tests.support.project import copy_project
from tests.support.recordings import recorded

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
COMPLETE, EMBED, INFER = "/v1/completions", "/v1/embeddings", "/v2/models/model/infer"
SPEECH = Path("tests/pipelines/speech.ogg")
# The client of the recording leaves after this long, since it would take minutes.
PATIENCE = {"recording": 20}


def recording(minutes):
    samples = np.resize(decode_audio(SPEECH.read_bytes(), 16_000, 60), minutes * 60 * 16_000)
    return base64.b64encode(recorded(samples, "ogg", bit_rate=16_000)).decode()


def cases(prose):
    """For each server's arguments and small requests, its large ones by name."""
    scored = {"prompt": [list(range(100 + i, 280 + i)) for i in range(16)], "prompt_logprobs": 20}
    language = {
        "prompts": lambda: (COMPLETE, {"prompt": [prose.take(12) for _ in range(2048)], "max_tokens": 4}),
        "choices": lambda: (CHAT, chat(prose.take(2000), n=128, max_tokens=16)),
        "long": lambda: (CHAT, chat(prose.take(6000), n=2, max_tokens=16)),
        "chinese": lambda: ("/tokenize", {"prompt": "雨下了一整天。" * 570_000}),
        "chinese, at the limit": lambda: ("/tokenize", {"prompt": "雨下了一整天。" * 95_000}),
        "messages": lambda: (CHAT, {"messages": chat("a")["messages"] * 45_000}),
        "messages, at the limit": lambda: (CHAT, {"messages": chat("a")["messages"] * 8192}),
        "scores": lambda: (COMPLETE, scored | {"n": 128, "max_tokens": 1}),
        "scores, at the limit": lambda: (COMPLETE, scored | {"n": 16, "max_tokens": 1}),
    }
    yield [SMALL], [(CHAT, chat("Hello", max_tokens=1))], language
    texts = {"texts": lambda: (EMBED, {"input": [prose.take(150) for _ in range(2048)]})}
    yield [MINI], [(EMBED, {"input": "Hello"}), ("/tokenize", {"prompt": "Hello"})], texts
    yield (
        [WHISPER, "--task", "automatic-speech-recognition"],
        [(INFER, {"inputs": [base64.b64encode(SPEECH.read_bytes()).decode()]})],
        {"recording": lambda: (INFER, {"inputs": [recording(57)]})},
    )


async def timed(session, path, content=None):
    started = time.monotonic()
    async with session.request("POST" if content else "GET", path, data=content) as reply:
        async for _ in reply.content.iter_any():
            pass
        return reply.status, time.monotonic() - started


async def longest_wait(session, requests, work):
    waits = []
    while not (waits and work.done()):
        await asyncio.sleep(0.05)
        for path, body in requests:
            status, seconds = await timed(session, path, body and json.dumps(body))
            assert status == 200
            waits.append(seconds)
    return f"{max(waits):.2f}"


async def measure(url, name, small, path, body):
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as session:
        await longest_wait(session, small, idle := asyncio.ensure_future(asyncio.sleep(0)))
        alone, content = (
            await longest_wait(session, small, idle),
            json.dumps(body, ensure_ascii=False).encode(),
        )
        large = asyncio.create_task(asyncio.wait_for(timed(session, path, content), PATIENCE.get(name)))
        waits = await asyncio.gather(
            *(longest_wait(session, each, large) for each in (small, [("/health", None)]))
        )
        outcome = "left"
        with suppress(TimeoutError):
            outcome = "{} in {:.1f} s".format(*await large)
        row(name, outcome, alone, *waits, peak_memory(url))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--project", action="store_true", help="through the MLRun function")
    options = parser.parse_args()
    prose = Prose(TokenizersBackend.from_pretrained(SMALL).backend_tokenizer, 0)
    row("Large request", "Its reply", "Small one alone, s", "Beside it", "/health", "Peak MB so far")
    row(*["---"] * 6)
    for arguments, small, large in cases(prose):
        if names := [name for name in large if name in (options.names or large)]:
            with tempfile.TemporaryDirectory() as folder:
                host = ["--project", copy_project(Path(folder), models={})] if options.project else []
                with serving(*arguments, "--name", "model", *host) as (url, _):
                    for name in names:
                        asyncio.run(measure(url, name, small, *large[name]()))


if __name__ == "__main__":
    main()
