"""The real command, in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

COMMAND = Path(sys.executable).with_name("genai-serving")


def new_cache(folder, kernels):
    """One that holds no model, but spares the wait for the compiler."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernels").symlink_to(kernels)
    return folder


def run(*arguments, **environment):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


@contextmanager
def serving(*arguments, **environment):
    """The URL of a server, and its process, whose `log()` is all that it has written."""
    command = [COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log) as server,
    ):
        server.log = Path(log.name).read_text
        try:
            while not (url := re.search(r" at (http://\S+)\n.* curl .*\n", server.log())):
                assert server.poll() is None, f"the server stopped:\n{server.log()}"
                time.sleep(0.05)
            yield url[1], server
        finally:
            server.terminate()


@contextmanager
def left_open(url, body, path="/v1/chat/completions", headers=None):
    """A request whose client reads nothing, and leaves when the block ends."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", path, json.dumps(body), headers or {})
        yield
