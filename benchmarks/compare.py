"""Time the workloads on running OpenAI-compatible servers, one after another, with the same prompts.

python -m benchmarks.compare ours=http://127.0.0.1:8080 llama.cpp=http://127.0.0.1:8081
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import time
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
from transformers import TokenizersBackend

from benchmarks.workloads import SMOL, WORKLOADS, Prose, request_bodies

WARM_UP = [{"role": "user", "content": "Hello"}]


async def stream(session, url, body):
    """Seconds until the reply ended. With one output token, that is the time to the first."""
    started = time.perf_counter()
    async with session.post(f"{url}/v1/chat/completions", json=body) as response:
        text = await response.text()
    if not response.ok:
        raise SystemExit(f"{url} answered {response.status}: {text}")
    last = json.loads([line for line in text.splitlines() if line.startswith("data: {")][-1][6:])
    if (last.get("usage") or {}).get("completion_tokens") != body["max_tokens"]:
        raise SystemExit(f"{url} did not make {body['max_tokens']} tokens: {last}")
    return time.perf_counter() - started


async def measure(url, workload, bodies):
    connections = aiohttp.TCPConnector(force_close=True)  # some peers close one after a stream, unannounced
    async with aiohttp.ClientSession(connector=connections, timeout=aiohttp.ClientTimeout(3600)) as session:
        async with session.get(f"{url}/v1/models") as response:
            model = (await response.json())["data"][0]["id"]
        await stream(session, url, bodies[0][0] | {"model": model, "messages": WARM_UP, "max_tokens": 4})

        async def client(requests):
            return [await stream(session, url, body | {"model": model}) for body in requests]

        started = time.perf_counter()
        latencies = [seconds for each in await asyncio.gather(*map(client, bodies)) for seconds in each]
        elapsed = time.perf_counter() - started
    return (
        statistics.mean(latencies) if workload.is_latency else len(latencies) * workload.tokens_out / elapsed
    )


def peak_memory(url):
    """Megabytes, with its child processes, if the server runs on this Linux machine."""
    address = urlsplit(url)
    for socket in psutil.net_connections("tcp") if address.hostname in ("127.0.0.1", "localhost") else []:
        if socket.status == "LISTEN" and socket.laddr.port == address.port and socket.pid:
            server = psutil.Process(socket.pid)
            states = (Path(f"/proc/{each.pid}/status") for each in (server, *server.children(recursive=True)))
            return sum(int(re.search(r"VmHWM:\s+(\d+)", each.read_text())[1]) for each in states) // 1024
    return "unknown"


def template_length(tokenizer):
    return len(tokenizer.apply_chat_template(WARM_UP, add_generation_prompt=True, return_dict=False)) - 1


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def add_options(parser):
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="the median is shown")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))


def compare(servers, tokenizer, options):
    """Prints the table. Returns, for each workload, every server's speed over that of the best peer."""
    tokenizer = TokenizersBackend.from_pretrained(tokenizer)
    prose, speeds = Prose(tokenizer.backend_tokenizer, options.seed), {}
    print(f"Seed {options.seed}, median of {options.rounds}\n")
    row("Workload", *servers, "Ratio")
    row(*["---"] * (len(servers) + 2))
    for name in options.workloads:
        workload, results = WORKLOADS[name], {url: [] for url in servers.values()}
        for _ in range(options.rounds):
            bodies = request_bodies(workload, prose, template_length(tokenizer))
            for url, each in results.items():
                each.append(asyncio.run(measure(url, workload, bodies)))
        figures = list(map(statistics.median, results.values()))
        rates = [1 / figure if workload.is_latency else figure for figure in figures]
        speeds[name] = [rate / max(rates[1:] or rates) for rate in rates]
        label = f"{name}, seconds" if workload.is_latency else f"{name}, tokens/s"
        row(label, *(f"{figure:.4g}" for figure in figures), f"{speeds[name][0]:.2f}")
        if name == "chat":
            row("peak MB up to chat", *map(peak_memory, servers.values()), "")
    return speeds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "servers", nargs="+", metavar="NAME=URL", help="ratios are of the first to the best other"
    )
    parser.add_argument("--tokenizer", default=SMOL, help="a hub repo or folder")
    add_options(parser)
    options = parser.parse_args()
    servers = {name: url.rstrip("/") for name, url in (server.split("=", 1) for server in options.servers)}
    compare(servers, options.tokenizer, options)


if __name__ == "__main__":
    main()
