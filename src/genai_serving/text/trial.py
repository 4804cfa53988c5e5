"""Trying large grammars in another process first.

llguidance cannot be interrupted, and a long chain of `$ref`s overflows its stack, which would end the server.
"""

import json
import subprocess
import sys

from genai_serving.errors import FormatError

# Anything shorter compiles at once, in little stack.
_HARMLESS_CHARS = 4000
# What fits this memory, and a quarter of a thread's usual stack, is safe in the server.
_PROGRAM = """
import json, resource, sys, threading
from concurrent.futures import ThreadPoolExecutor
from llguidance import LLMatcher, LLTokenizer

threading.stack_size(2**21)
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
first_step = lambda grammar: LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_bitmask()
list(ThreadPoolExecutor(1).map(first_step, json.load(sys.stdin)))
"""


def try_compiling(expressions: tuple[str, ...], seconds: float) -> None:
    """Raises only if that takes too long or crashes. The real compiler reports any other fault."""
    if sum(map(len, expressions)) <= _HARMLESS_CHARS:
        return
    grammars = json.dumps([f"start: {expression}" for expression in expressions]).encode()
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            input=grammars,
            capture_output=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise FormatError(f"it takes too long to compile: max_compile_seconds is {seconds:g}") from None
    if trial.returncode:
        raise FormatError("it is too large, or nested too deeply")
