"""A Ray cluster on loopback, that runs the manual's actor and its Serve application."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.manual import examples_of

_SCRIPT = """
import json, os, sys
os.sched_setaffinity(0, range(os.cpu_count()))  # a test's process may have been given just one core
import ray
from ray import serve

model, port, actor_example, serve_example = sys.argv[1:]
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=2**27)
exec(actor_example.replace("num_cpus=4", "num_cpus=0").replace("threads=4", "threads=1"))
policy = Policy.remote()
actor = policy.start.remote(model, "ray-key")
serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
exec(serve_example.replace("HuggingFaceTB/SmolLM2-360M-Instruct", model).replace("cpus=4", "cpus=1"))
print(json.dumps({"actor": ray.get(actor), "serve": f"http://127.0.0.1:{port}"}), flush=True)
sys.stdin.read()
"""


@contextmanager
def ray_cluster(model, home: Path):
    # Even with usage statistics off, Ray asks the clouds' metadata addresses where it runs, unless this says.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # The last one keeps every part of Ray on loopback, on Linux too.
    environment = {
        "HOME": str(home),
        "GENAI_SERVING_ALLOW_UNAUTHENTICATED": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # or other tests starve its proxy at the start
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    examples = [code for _, code in examples_of("docs/python.md") if "ray" in code]
    command = [sys.executable, "-c", _SCRIPT, str(model), str(port), *examples]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=home, env=os.environ | environment, **pipes) as driver:

        def replicas():
            children = psutil.Process(driver.pid).children(recursive=True)
            return [child for child in children if "ServeReplica" in "".join(child.cmdline()[:1])]

        urls = next(line for line in driver.stdout if line.startswith("{"))
        yield SimpleNamespace(**json.loads(urls), replicas=replicas)
