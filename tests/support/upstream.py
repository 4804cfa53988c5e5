"""An OpenAI upstream on loopback that fails in the way that the model's name says."""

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
    with listening(_Handler) as server:
        yield f"{server.url}/v1"
