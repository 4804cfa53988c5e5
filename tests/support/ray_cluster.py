"""A Ray cluster on loopback, with Serve replicas and an actor that embeds a server."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

_SCRIPT = """
import json, sys
import ray
from ray import serve
from genai_serving.ray import application
from genai_serving.server import Server

model, port = sys.argv[1], int(sys.argv[2])
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=2**27)

@ray.remote(num_cpus=0)
class Policy:
    async def start(self):
        self.server = Server(model, name="policy", return_token_ids=True, tool_call_parser="hermes")
        return self.server.start()

policy = Policy.remote()
actor = policy.start.remote()
serve.start(http_options={"host": "127.0.0.1", "port": port})
serve.run(application(model, name="smol", replicas=2, cpus=1))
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
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", _SCRIPT, str(model), str(port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=home, env=os.environ | environment, **pipes) as driver:

        def replicas():
            children = psutil.Process(driver.pid).children(recursive=True)
            return [child for child in children if "ServeReplica" in "".join(child.cmdline()[:1])]

        urls = next(line for line in driver.stdout if line.startswith("{"))
        yield SimpleNamespace(**json.loads(urls), replicas=replicas)
