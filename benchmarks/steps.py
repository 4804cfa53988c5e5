"""Where the engine's time goes: a pass of each kind by operator, and how near it is to the machine's limits.

python -m benchmarks.steps [MODEL]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx_ir as ir
import onnxruntime

from benchmarks.compare import row
from benchmarks.workloads import SMOL, WORKLOADS
from genai_serving.prepare.onnx.graph import nodes_of
from genai_serving.runners.base import Chunk
from genai_serving.server import Server
from genai_serving.system import machine
from tests.support.logits import open_runner, random_tokens

PASSES = {
    "1 row": [Chunk(0, 200, [5], 1)],
    "1 row, greedy or seeded": [Chunk(0, 200, [5], 1, repeatable=True)],
    "16 rows": [Chunk(slot, 270 + 3 * slot, [5], 1) for slot in range(16)],
    "16 rows, greedy or seeded": [Chunk(slot, 270 + 3 * slot, [5], 1, repeatable=True) for slot in range(16)],
    "256 tokens": [Chunk(0, 0, random_tokens(256), 1)],
    "256 tokens after 1,024": [Chunk(0, 1024, random_tokens(256), 1)],
}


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
    for slot in range(1, 16):
        runner.copy(0, slot, 320)
    return runner


def time_by_operator(model):
    """For each pass. The profiler adds some microseconds to every node, so these give shares, not times."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        with patch("onnxruntime.SessionOptions", lambda: options):
            runner = filled(model)
        for chunks in PASSES.values():
            runner.run(chunks)
        runs = [Counter()]
        for event in json.loads(Path(runner._session.end_profiling()).read_text()):
            if event["cat"] == "Node":
                runs[-1][event["args"]["op_name"]] += event["dur"]
            elif event["name"] == "model_run":
                runs.append(Counter())
    return runs[-1 - len(PASSES) : -1]


def bandwidth():
    """Bytes a second that every core together can read."""
    data, cores = np.ones(2**28, np.float32), machine.usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        return data.nbytes / seconds(lambda: list(pool.map(np.max, np.array_split(data, cores))), 15)


def python_per_token(model):
    """Seconds, on chat: the engine outside the runtime, and the CPU time of HTTP and tokenising."""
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
            (engine._runner._session, "run_with_iobinding"),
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
    return (spent["_step"] + spent["_deliver"] - spent["run_with_iobinding"]) / tokens, around / tokens


def main():
    model = sys.argv[1] if sys.argv[1:] else SMOL
    runner = filled(model)
    row("Pass", "ms", "Matmuls", "Attention")
    row(*["---"] * 4)
    for (name, chunks), operators in zip(PASSES.items(), time_by_operator(model), strict=True):
        shares = (operators[op] / operators.total() for op in ("MatMulIntegerToFloat", "GroupQueryAttention"))
        row(
            name,
            f"{1000 * seconds(lambda c=chunks: runner.run(c), 9):.1f}",
            *(f"{share:.0%}" for share in shares),
        )

    graph = ir.load(runner._session._model_path).graph
    weights = sum(node.inputs[1].const_value.nbytes for node in nodes_of(graph, "MatMulIntegerToFloat"))
    read = (weights + 200 * runner._model.kv_bytes_per_token) / seconds(
        lambda: runner.run(PASSES["1 row"]), 99
    )
    print(f"\nOne row reads {read / 1e9:.1f} GB/s, of {bandwidth() / 1e9:.1f} that the machine gives")
    step = seconds(lambda: runner.run(PASSES["16 rows"]), 19)
    engine, around = (16 * each / step for each in python_per_token(model))
    print(f"Python adds {engine:.1%} to a 16-row pass in the engine, and {around:.1%} around it")


if __name__ == "__main__":
    main()
