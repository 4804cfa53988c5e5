"""The program in a sandbox. It reads a task from each line, and writes a line with the result."""

import json
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from genai_serving.text.schemas import fitting, validation
from genai_serving.text.schemas.walk import Schema

# What fits this memory, and a quarter of a thread's usual stack, is safe in the server.
_MEMORY, _STACK = 2**29, 2**21


def fit(constraints: list[Schema | str]) -> list[str]:
    """Each schema as an expression in Lark, which the others are already. All have compiled here."""
    expressions = [each if isinstance(each, str) else fitting.expression(each) for each in constraints]
    for constraint, expression in zip(constraints, expressions, strict=True):
        if error := fitting.compile_error(expression):
            raise ValueError(error)
        if not isinstance(constraint, str):
            validation.validator_of(constraint)
    return expressions


def check(text: str, constraint: Schema | str) -> str | None:
    """What is wrong with the text, if anything is."""
    if not isinstance(constraint, str):
        return validation.fault_in(text, constraint)
    matcher = fitting.byte_matcher(constraint)
    return (
        None
        if matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
        else "it does not match"
    )


def _perform(task: str, arguments: list[Any]) -> dict[str, Any]:
    try:
        return {"result": fit(*arguments) if task == "fit" else check(*arguments)}
    except ValueError as error:
        return {"refusal": str(error)}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, whose end closes the pipe
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    threading.stack_size(_STACK)
    with ThreadPoolExecutor(1) as thread:
        for line in sys.stdin:
            task, seconds, arguments = json.loads(line)
            signal.setitimer(signal.ITIMER_REAL, seconds)  # it ends the process, even within native code
            outcome = thread.submit(_perform, task, arguments).result()
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
