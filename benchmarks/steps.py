"""Where the engine's time goes: a pass of each kind by operation, and how near it is to the machine's limits.

python -m benchmarks.steps [MODEL]
"""

import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.compare import row
from benchmarks.workloads import SMOL, WORKLOADS
from genai_serving.kernels import operations as ops
from genai_serving.kernels.team import Team
from genai_serving.runners.base import Chunk
from genai_serving.server import Server
from genai_serving.system import machine
from tests.support.logits import open_runner, random_tokens

# A pass drops what its slot held after it, so the longest comes first.
PASSES = {
    "256 tokens after 1,024": [Chunk(0, 1024, random_tokens(256), 1)],
    "16 rows": [Chunk(slot, 270 + 3 * slot, [5], 1) for slot in range(16)],
    "1 row, 3 drafted tokens": [Chunk(16, 200, [5] * 4, 4)],
    "1 row": [Chunk(16, 200, [5], 1)],
    "256 tokens": [Chunk(17, 0, random_tokens(256), 1)],
}
KINDS = {"Matmuls": ops.Multiply, "Attention": (ops.Attend, ops.Merge), "Storing KV": ops.Remember}


def seconds(work, repeats):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def filled(model):
    runner = open_runner(model)
    for start in (0, 512):
        runner.run([Chunk(0, start, random_tokens(512), 1)])
    for slot in range(1, 17):  # not copied, since copies would share their pages
        runner.run([Chunk(slot, 0, random_tokens(320, slot), 1)])
    return runner


def operations_of(runner):
    return [each._fields for each in runner._team._operations.values()]


def share_of(runner, chunks, kinds):
    """Operations of these kinds, run alone on what a whole pass has left, in turns with that pass."""
    runner.run(chunks)
    program = [each for each in operations_of(runner) if isinstance(each, kinds)]
    team = Team(runner._team._library, program, machine.usable_cores())
    return statistics.median(
        1 / seconds(lambda: runner.run(chunks), 1) * seconds(team.run, 1) for _ in range(9)
    )


def bandwidth():
    """Bytes a second that every core together can read."""
    data, cores = np.ones(2**28, np.float32), machine.usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        return data.nbytes / seconds(lambda: list(pool.map(np.max, np.array_split(data, cores))), 15)


def python_per_token(model):
    """Seconds, on chat: the engine outside the kernels, and the CPU time of HTTP and tokenising."""
    spent, chat = Counter(), WORKLOADS["chat"]

    def timed(owner, name):
        method = getattr(owner, name)

        def call(*arguments):
            started, result = time.perf_counter(), method(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        setattr(owner, name, call)

    with Server(model) as server:
        engine = server._service.model(None).backend.engine
        for owner, name in (
            (engine, "_step"),
            (engine, "_deliver"),
            (engine._runner._team, "run"),
        ):
            timed(owner, name)
        client = [
            "-m",
            "benchmarks.compare",
            f"ours={server.start()}",
            "--workloads",
            "chat",
            "--rounds",
            "1",
        ]
        subprocess.run([sys.executable, *client], capture_output=True, check=True)
        others = [
            each
            for each in threading.enumerate()
            if each.name.startswith(("genai-server", "genai-tokenizer"))
        ]
        around = sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident)) for each in others)
    tokens = chat.clients * chat.requests * chat.tokens_out
    return (spent["_step"] + spent["_deliver"] - spent["run"]) / tokens, around / tokens


def main():
    model = sys.argv[1] if sys.argv[1:] else SMOL
    runner = filled(model)
    row("Pass", "ms", *KINDS)
    row(*["---"] * (2 + len(KINDS)))
    for name, chunks in PASSES.items():
        shares = [f"{share_of(runner, chunks, kinds):.0%}" for kinds in KINDS.values()]
        row(name, f"{1000 * seconds(partial(runner.run, chunks), 9):.1f}", *shares)

    weights = sum(
        each.matrix.panels.nbytes for each in operations_of(runner) if isinstance(each, ops.Multiply)
    )
    read = (weights + 200 * runner._decoder.cache_shape.kv_bytes_per_token) / seconds(
        lambda: runner.run(PASSES["1 row"]), 99
    )
    print(f"\nOne row reads {read / 1e9:.1f} GB/s, of {bandwidth() / 1e9:.1f} that the machine gives")
    step = seconds(lambda: runner.run(PASSES["16 rows"]), 19)
    engine, around = (16 * each / step for each in python_per_token(model))
    print(f"Python adds {engine:.1%} to a 16-row pass in the engine, and {around:.1%} around it")


if __name__ == "__main__":
    main()
