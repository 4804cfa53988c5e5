"""A stand-in for the MLRun API on loopback, answering the calls that MLRun's client makes to deploy."""

from urllib.parse import urlsplit

import mlrun

from tests.support.loopback import Handler, listening


class _Handler(Handler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if path.endswith("/client-spec"):
            self.reply({"version": mlrun.__version__, "nuclio_version": "1.15.3"})
        elif path.endswith("/deploy"):
            self.reply(headers={"x-mlrun-function-status": "ready", "x-mlrun-address": "127.0.0.1:1"})
        elif path.endswith("/secret-keys"):
            self.reply({"provider": "kubernetes", "secret_keys": self.server.secret_keys})
        elif path in self.server.stored:
            self.reply(self.server.stored[path])
        else:
            self.reply({"detail": "not found"}, status=404)

    def do_POST(self):
        path, body = (
            urlsplit(self.path).path,
            self.read_json(),
        )
        self.server.stored[path] = body
        if path.endswith("/secrets"):
            self.server.secret_keys += self.server.stored.pop(path)["secrets"]
        elif path.endswith("/deploy"):
            self.server.deployed.append(body["function"])
            body = {"data": body["function"] | {"status": {"state": "deploying"}}}
        self.reply(body)

    do_PUT = do_POST


def mlrun_api():
    """`deployed` gathers the functions that are posted for deployment."""
    return listening(_Handler, stored={}, deployed=[], secret_keys=[])
