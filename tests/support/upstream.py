"""OpenAI upstreams on loopback that behave as ours never does."""

import json
import time
from contextlib import contextmanager

from tests.support.loopback import Handler, listening


class _Handler(Handler):
    def do_POST(self):
        model = self.read_json()["model"]
        if model == "slow":
            time.sleep(2)
            return
        error = {"message": f"no, {self.headers['Authorization']}", "code": "refused"}
        self.reply({"error": error}, int(model), {"Retry-After": 7})


@contextmanager
def failing_upstream():
    """It fails in the way that the model's name says."""
    with listening(_Handler) as server:
        yield f"{server.url}/v1"


class _Scripted(Handler):
    def do_POST(self):
        vars(self.server).update(body=self.read_json(), headers=self.headers, path=self.path)
        content, kind = self.server.answer
        self.reply(content, headers={"Content-Type": kind})


@contextmanager
def scripted_upstream():
    """It answers what it was last told to, and keeps the latest request's `path`, `headers` and `body`."""
    with listening(_Scripted) as server:

        def says(reply):
            """A whole reply, a list of a stream's events, or a web page."""
            if isinstance(reply, list):
                frames = "".join(f"data: {json.dumps(event)}\n\n" for event in reply)
                server.answer = frames.encode(), "text/event-stream"
            elif isinstance(reply, dict):
                server.answer = json.dumps(reply).encode(), "application/json"
            else:
                server.answer = reply.encode(), "text/html"

        server.says, server.base_url = says, f"{server.url}/v1"
        yield server
