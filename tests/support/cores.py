"""Gives each process of `make test` its own cores, before the libraries count them for their threads."""

import os

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % 2 :: 2] or cores)
