"""The threads that run a program."""

import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from genai_serving.kernels.board import STAGE_FIELDS, Board
from genai_serving.kernels.bounds import check_operation
from genai_serving.kernels.layout import SCRATCH_BYTES
from genai_serving.kernels.library import Library, Struct
from genai_serving.kernels.memory import new_buffer
from genai_serving.kernels.operations import Operation


class Team:
    """The caller of `run`, and `threads - 1` helpers that sleep between runs. It takes one run at a time."""

    def __init__(self, library: Library, program: Sequence[Operation], threads: int) -> None:
        self._library, self._stages = library, np.zeros((len(program), STAGE_FIELDS), np.int64)
        self._operations: dict[int, Struct] = {}
        for stage, operation in enumerate(program):
            self.replace(stage, operation)

        bell, bell_pull = os.pipe()
        os.set_blocking(bell_pull, False)
        ticket, finished = new_buffer(2, 16, dtype=np.int64)
        board = Board(self._stages, len(program), threads, ticket, finished, bell, bell_pull)
        self._board, self._scratch = Struct(board), new_buffer(SCRATCH_BYTES, dtype=np.uint8)
        weakref.finalize(self._board, os.close, bell).atexit = False  # once the last helper has let go of it
        weakref.finalize(self, os.close, bell_pull).atexit = False  # which ends the helpers
        for _ in range(threads - 1):
            threading.Thread(
                target=_assist, args=(library, self._board), name="genai-kernels", daemon=True
            ).start()

    def replace(self, stage: int, operation: Operation) -> None:
        check_operation(operation)
        self._operations[stage] = fields = Struct(operation)
        name, address = type(operation).__name__, self._library.address
        self._stages[stage] = address(f"count{name}"), address(f"run{name}"), fields.address

    def run(self) -> None:
        self._library.lead(self._board.address, self._scratch.ctypes.data)


def _assist(library: Library, board: Struct) -> None:
    scratch = new_buffer(SCRATCH_BYTES, dtype=np.uint8)
    library.assist(board.address, scratch.ctypes.data)
