import gc
import threading
import time

import numpy as np
import psutil
import pytest

from genai_serving.kernels import operations as ops
from genai_serving.kernels.library import load_library
from genai_serving.kernels.targets import chosen_target
from genai_serving.kernels.team import Team
from tests.support.guarded import rows
from tests.support.spy import wait_until

STAGES = 50


def counting_team(threads):
    """Each run adds 1 to every number for each stage, so a task that is lost or repeated shows."""
    ones, counts = np.ones((300, 16), np.float32), np.zeros((300, 16), np.float32)
    add = ops.AddNormed(rows(300), ones, 16, ones, 0.0, counts)
    before = set(threading.enumerate())
    team = Team(load_library(chosen_target()), [add] * STAGES, threads)
    return team, counts, set(threading.enumerate()) - before


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_every_task_runs_once_with_more_threads_than_cores(threads):
    team, counts, _ = counting_team(threads)
    for _ in range(100):
        team.run()
    assert (counts == 100 * STAGES).all()


def test_a_step_waits_for_no_helper(monkeypatch):
    monkeypatch.setattr("genai_serving.kernels.team._assist", lambda *_: None)
    team, counts, _ = counting_team(1000)
    for _ in range(100):  # enough to fill the pipe that nobody reads
        team.run()
    assert (counts == 100 * STAGES).all()


def test_helpers_sleep_between_steps_and_end_with_their_team():
    files = psutil.Process().num_fds()
    team, _, helpers = counting_team(4)
    team.run()
    wait_until(lambda: all(psutil.Process(each.native_id).status() == "sleeping" for each in helpers))
    clocks = [time.pthread_getcpuclockid(helper.ident) for helper in helpers]
    spent = list(map(time.clock_gettime_ns, clocks))
    time.sleep(0.1)
    assert list(map(time.clock_gettime_ns, clocks)) == spent

    del team
    gc.collect()
    wait_until(lambda: not any(helper.is_alive() for helper in helpers))
    assert psutil.Process().num_fds() <= files
