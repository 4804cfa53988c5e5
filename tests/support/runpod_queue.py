"""RunPod's job queue on loopback, as the SDK's worker loop calls it, with the real worker behind it."""

import os
import queue
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import parse_qs, urlsplit

from tests.support.command import COMMAND
from tests.support.loopback import Handler, listening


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


class _Handler(Handler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, taken = urlsplit(self.path), []
        stopping, most = "job-stop" in url.path, int(parse_qs(url.query).get("batch_size", [1])[0])
        with suppress(queue.Empty):
            while len(taken) < most:
                taken.append((self.server.to_stop if stopping else self.server.waiting).get(not taken, 0.5))
        if not taken:
            self.reply(status=204)
        else:
            self.reply({"jobsToStop": taken} if stopping else taken if "batch" in url.path else taken[0])

    def do_POST(self):
        job = self.server.jobs[urlsplit(self.path).path.rpartition("/")[2]]
        body = self.read_json()
        if "job-stream" in self.path:
            job.posts.append((time.monotonic(), body["output"]))
        else:
            job.results.put(body)
        self.reply()


def _submit(server, job_input):
    job = Job()
    server.jobs[job.id] = job
    server.waiting.put({"id": job.id, "input": job_input})
    return job


@contextmanager
def worker(folder, command=(COMMAND, "runpod"), **environment):
    queues = {"jobs": {}, "waiting": queue.Queue(), "to_stop": queue.Queue()}
    with listening(_Handler, **queues) as jobs, (folder / "log").open("w") as log:
        base, jobs.submit = jobs.url, partial(_submit, jobs)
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
