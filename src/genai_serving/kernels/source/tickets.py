"""How threads share a step.

A stage opens once the one before it is done, and its tasks go to whoever asks first. A thread holds no task
while it waits, so one that is late, or has lost its core, delays nobody.

One number is both the open stage and the ticket for its next task: `stage << 40 | tasks << 20 | task`.
"""

from genai_serving.kernels.board import COUNT_TASKS, FIELDS, RUN_TASK, STAGE_FIELDS, Board
from genai_serving.kernels.layout import Bytes
from genai_serving.kernels.source.primitives import (
    call_address,
    increment,
    inlined,
    kernel,
    pause,
    peek,
    publish,
    read,
    write,
    yield_core,
)

# After this many looks at the ticket, a waiting thread offers its core, which the awaited one may need.
_PATIENCE = 2000


@kernel
def lead(board: Board, scratch: Bytes) -> None:
    """Runs every stage, with whichever helpers turn up."""
    _open(board, 0, scratch)
    write(board.bell_pull, scratch, board.threads - 1)
    _work(board, scratch)


@kernel
def assist(board: Board, scratch: Bytes) -> None:
    """Helps with each step and sleeps between them, until the pipe is closed."""
    while read(board.bell, scratch, 1) != 0:
        _work(board, scratch)


@kernel
def _work(board: Board, scratch: Bytes) -> None:
    looks = 0
    while True:
        stage, tasks, task = _parts(peek(board.ticket))
        if tasks == 0:
            return
        if task >= tasks:
            looks += 1
            pause()
            if looks > _PATIENCE:
                yield_core()
            continue
        looks = 0
        stage, tasks, task = _parts(increment(board.ticket))
        if task < tasks:
            _run(board, stage, task, tasks, scratch)
            if increment(board.finished) + 1 == tasks:
                board.finished[0] = 0
                _open(board, stage + 1, scratch)


@kernel
def _open(board: Board, first: int, scratch: Bytes) -> None:
    """Opens the next stage that is worth sharing, and runs those before it. No tasks mean the end."""
    for stage in range(first, board.length):
        entry = board.stages[stage * STAGE_FIELDS :]
        tasks = call_address(entry[COUNT_TASKS], (entry[FIELDS], board.threads))
        if tasks > 1:
            publish(board.ticket, stage << 40 | tasks << 20)
            return
        if tasks == 1:
            _run(board, stage, 0, 1, scratch)
    publish(board.ticket, 0)


@inlined
def _run(board: Board, stage: int, task: int, tasks: int, scratch: Bytes) -> None:
    entry = board.stages[stage * STAGE_FIELDS :]
    call_address(entry[RUN_TASK], (entry[FIELDS], task, tasks, scratch))


@inlined
def _parts(ticket: int) -> tuple[int, int, int]:
    return ticket >> 40, ticket >> 20 & 0xFFFFF, ticket & 0xFFFFF
