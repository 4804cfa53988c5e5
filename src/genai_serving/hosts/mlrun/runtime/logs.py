"""Keeping requests, and noise, out of MLRun's logs."""

import logging
import sys
from typing import Any

import mlrun

from genai_serving.core.errors import ServingError
from genai_serving.hosts.mlrun.compat.mlrun import standard_logger
from genai_serving.hosts.mlrun.runtime.passage import Passage
from genai_serving.system.logs import log

# When a step fails, MLRun and storey log the event's body and the exception's message.
_SIGNS = ("Traceback (most recent call last)", "when processing an event")
_NOISE = (
    # `with_http` says this whether or not the default trigger is disabled.
    "Adding HTTP trigger despite",
    # With no API, MLRun says these at every use of it. Creating the project has shown them once.
    "Could not detect path to API server",
    "MLRUN_DBPATH is misconfigured",
)


def hide_failure_details(*contexts: Any) -> None:
    for context in () if log.isEnabledFor(logging.DEBUG) else contexts:
        standard_logger(context.logger).addFilter(_without_details)


def hide_refusals(context: Any) -> None:
    """A request that a model has refused has its own line, and its client has the reason."""
    standard_logger(context.logger).addFilter(_is_no_refusal)


def hide_noise() -> None:
    standard_logger(mlrun.utils.logger).addFilter(_is_news)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    return not (
        record.levelno >= logging.ERROR and isinstance(sys.exception(), ServingError) and Passage.of()
    )


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_NOISE)


def _without_details(record: logging.LogRecord) -> bool:
    if any(sign in record.getMessage() for sign in _SIGNS):
        record.msg, record.args = "A step failed: GENAI_SERVING_DEBUG=1 logs the details", ()
    return True
