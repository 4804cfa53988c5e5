"""RunPod's job queue on loopback, as the SDK's worker loop calls it, with the real worker behind it."""

import json
import os
import queue
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.command import COMMAND


@dataclass
class Job:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Each streamed output, and when it came.
    posts: list = field(default_factory=list)
    results: queue.Queue = field(default_factory=queue.Queue)

    def result(self):
        return self.results.get(timeout=300)

    def streamed(self):
        return [output for _, output in self.posts]


class Queue(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs, self.waiting, self.to_stop = {}, queue.Queue(), queue.Queue()

    def submit(self, job_input):
        job = Job()
        self.jobs[job.id] = job
        self.waiting.put({"id": job.id, "input": job_input})
        return job


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url, taken = urlsplit(self.path), []
        stopping, most = "job-stop" in url.path, int(parse_qs(url.query).get("batch_size", [1])[0])
        with suppress(queue.Empty):
            while len(taken) < most:
                taken.append((self.server.to_stop if stopping else self.server.waiting).get(not taken, 0.5))
        self._send(
            taken and ({"jobsToStop": taken} if stopping else taken if "batch" in url.path else taken[0])
        )

    def do_POST(self):
        job = self.server.jobs[urlsplit(self.path).path.rpartition("/")[2]]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "job-stream" in self.path:
            job.posts.append((time.monotonic(), body["output"]))
        else:
            job.results.put(body)
        self._send(None)

    def _send(self, data):
        body = json.dumps(data).encode() if data else b""
        with suppress(ConnectionError):  # the worker has been stopped
            self.send_response(200 if data else 204)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def worker(folder, command=(COMMAND, "runpod"), **environment):
    with Queue() as jobs, (folder / "log").open("w") as log:
        threading.Thread(target=jobs.serve_forever).start()
        base = f"http://127.0.0.1:{jobs.server_port}"
        environment |= {
            # Without these, the SDK contacts a public address.
            "RUNPOD_SKIP_AUTO_SYSTEM_CHECKS": "true",
            "RUNPOD_SKIP_GPU_CHECK": "true",
            "RUNPOD_POD_ID": "pod",
            "RUNPOD_WEBHOOK_GET_JOB": f"{base}/job-take/$ID?x=1",
            "RUNPOD_WEBHOOK_POST_STREAM": f"{base}/job-stream/$RUNPOD_POD_ID/$ID?x=1",
            "RUNPOD_WEBHOOK_POST_OUTPUT": f"{base}/job-done/$RUNPOD_POD_ID/$ID?x=1",
        }
        with subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        ) as process:
            jobs.log, jobs.pid = folder / "log", process.pid
            try:
                yield jobs
            finally:
                process.kill()
                jobs.shutdown()
