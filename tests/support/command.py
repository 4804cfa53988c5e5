"""The real command, in a process of its own."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

COMMAND = Path(sys.executable).with_name("genai-serving")


def run(*arguments, **environment):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


@contextmanager
def serving(*arguments, **environment):
    """The URL of a server, and its log up to the line that gave the URL."""
    command = [COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+$", log.rstrip())):
                line = server.stderr.readline()
                assert line, f"the server stopped:\n{log}"
                log += line
            yield url[0], log
        finally:
            server.terminate()


@contextmanager
def left_open(url, chat):
    """A chat request whose client reads nothing, and leaves when the block ends."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(chat))
        yield
