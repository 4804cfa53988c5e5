"""The memory through which a team's threads share a step."""

from typing import NamedTuple

from genai_serving.kernels.layout import Indexes

# A stage is an operation: the addresses of its two kernels, and that of its fields.
COUNT_TASKS, RUN_TASK, FIELDS, STAGE_FIELDS = range(4)


class Board(NamedTuple):
    stages: Indexes
    length: int
    threads: int
    # Each of these is one number, alone in its cache line.
    ticket: Indexes
    finished: Indexes
    # The two ends of a pipe, on which helpers sleep between steps.
    bell: int
    bell_pull: int
