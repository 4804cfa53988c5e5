"""Keeping requests, and noise, out of MLRun's logs."""

import logging
from typing import Any

import mlrun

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
        context.logger._logger.addFilter(_without_details)


def hide_noise() -> None:
    mlrun.utils.logger._logger.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_NOISE)


def _without_details(record: logging.LogRecord) -> bool:
    if any(sign in record.getMessage() for sign in _SIGNS):
        record.msg, record.args = "A step failed: GENAI_SERVING_DEBUG=1 logs the details", ()
    return True
