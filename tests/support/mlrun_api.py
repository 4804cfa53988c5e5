"""A stand-in for the MLRun API on loopback, answering the calls that MLRun's client makes to deploy."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import mlrun


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if path.endswith("/client-spec"):
            self._send({"version": mlrun.__version__, "nuclio_version": "1.15.3"})
        elif path.endswith("/deploy"):
            self._send("", {"x-mlrun-function-status": "ready", "x-mlrun-address": "127.0.0.1:1"})
        elif path in self.server.stored:
            self._send(self.server.stored[path])
        else:
            self._send({"detail": "not found"}, status=404)

    def do_POST(self):
        path, body = (
            urlsplit(self.path).path,
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        )
        self.server.stored[path] = body
        if path.endswith("/deploy"):
            self.server.deployed.append(body["function"])
            body = {"data": body["function"] | {"status": {"state": "deploying"}}}
        self._send(body)

    do_PUT = do_POST  # noqa: N815

    def _send(self, data, headers=(), status=200):
        body = json.dumps(data).encode() if data else b""
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def mlrun_api():
    """`deployed` gathers the functions that are posted for deployment."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.stored, server.deployed, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
