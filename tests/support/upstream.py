"""An OpenAI upstream on loopback that fails in the way that the model's name says."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        if model == "slow":
            time.sleep(2)
            return
        body = json.dumps(
            {"error": {"message": f"no, {self.headers['Authorization']}", "code": "refused"}}
        ).encode()
        self.send_response(int(model))
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Retry-After": 7,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def failing_upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
