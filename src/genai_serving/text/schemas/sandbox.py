"""Working on a client's schemas and patterns in other processes.

Neither llguidance nor the validator can be interrupted, and a long chain of `$ref`s overflows their stacks,
which would end the server.
"""

import json
import queue
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any

from genai_serving.core.errors import FormatError
from genai_serving.core.requests import Json

_MOST_IDLE = 2
# Most calls end long before a new process could start, so a busy worker is waited for this long.
_PATIENCE_SECONDS = 0.1


class Sandbox:
    """Callable from any thread. Each call has a process to itself, so a slow one holds up no other."""

    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def fit(self, constraints: list[Json | str]) -> list[str]:
        """Lark that is safe to compile in the server, for each schema or Lark expression."""
        return list(self._perform("fit", "compile", constraints))

    def fault_in(self, text: str, constraint: Json | str) -> str | None:
        fault: str | None = self._perform("check", "check", text, constraint)
        return fault

    def _perform(self, task: str, verb: str, *arguments: object) -> Any:
        worker = self._worker()
        if not (line := worker.ask(json.dumps([task, self._max_seconds, arguments]))):
            if worker.process.wait() == -signal.SIGALRM:
                raise FormatError(
                    f"it takes too long to {verb}: max_compile_seconds is {self._max_seconds:g}"
                )
            raise FormatError("it is too large, or nested too deeply")
        if self._idle.qsize() < _MOST_IDLE:
            self._idle.put(worker)
        if "refusal" in (outcome := json.loads(line)):
            raise FormatError(outcome["refusal"])
        return outcome["result"]

    def _worker(self) -> "_Worker":
        with suppress(queue.Empty):
            while (worker := self._idle.get(timeout=_PATIENCE_SECONDS)).process.poll() is not None:
                pass  # the system has killed it
            return worker
        return _Worker()


class _Worker:
    """Its process ends when this is dropped."""

    def __init__(self) -> None:
        command, pipe = [sys.executable, "-P", "-m", f"{__package__}.worker"], subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        weakref.finalize(self, _end, self.process)

    def ask(self, line: str) -> str:
        """Empty if the process has died."""
        assert self.process.stdin
        assert self.process.stdout
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)
        return str(self.process.stdout.readline())


def _end(process: "subprocess.Popen[str]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
