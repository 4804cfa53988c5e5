"""`subprocess.run` for `python -m MODULE`, forked from a process that has imported torch and transformers.

That spares each conversion most of its time. Tests of the real command start such programs as users do.
"""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "onnx_ir",
        "onnxruntime.quantization.matmul_nbits_quantizer",
    ]
)


def run(command, *, input="", cwd=".", check=False, **_):
    arguments = list(map(str, command[command.index("-m") + 1 :]))
    with TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        child = _FORKS.Process(target=_main, args=(arguments, cwd, dict(os.environ), streams))
        child.start()
        child.join()
        done = CompletedProcess(command, child.exitcode, *(stream.read_text() for stream in streams[1:]))
    if check:
        done.check_returncode()
    return done


def _main(arguments, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(os.open(stream, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = arguments, os.fdopen(0, closefd=False)
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
