"""Telling the user what is going on."""

import logging
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn, track

log = logging.getLogger("genai_serving")


def show_log() -> None:
    """Show our messages, unless the program has set up logging of its own."""
    if not log.level:
        log.setLevel(logging.DEBUG if os.environ.get("GENAI_SERVING_DEBUG") else logging.INFO)
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        log.addHandler(handler)


def log_failure(what: str, failure: BaseException) -> None:
    """An exception's message can quote a prompt, so only the debug log has it."""
    frames = traceback.extract_tb(failure.__traceback__)
    place = f" in {frames[-1].name}" if frames else ""
    details = failure if log.isEnabledFor(logging.DEBUG) else None
    log.error("%s failed with %s%s", what, type(failure).__name__, place, exc_info=details)


@contextmanager
def stage(description: str) -> Iterator[None]:
    """A line in the log, and on a terminal a clock that runs until the work ends."""
    log.info("%s", description)
    console = Console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        progress.add_task(description)
        yield


def with_progress(description: str, steps: Sequence[int]) -> Iterator[int]:
    """A line in the log, and on a terminal a bar with the time that is left."""
    log.info("%s", description)
    console = Console(stderr=True)
    yield from track(steps, "", console=console, transient=True, disable=not console.is_terminal)
