"""Keeping requests, and noise, out of MLRun's logs."""

import logging
from typing import Any

import mlrun

from genai_serving.progress import log

# When a step fails, MLRun and storey log the event's body and the exception's message.
_SIGNS = ("Traceback (most recent call last)", "when processing an event")


def hide_failure_details(*contexts: Any) -> None:
    for context in () if log.isEnabledFor(logging.DEBUG) else contexts:
        context.logger._logger.addFilter(_without_details)


def hide_false_warning() -> None:
    """`with_http` always warns that the default trigger is disabled."""
    mlrun.utils.logger._logger.addFilter(_is_not_false_warning)


def _is_not_false_warning(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Adding HTTP trigger despite")


def _without_details(record: logging.LogRecord) -> bool:
    if any(sign in record.getMessage() for sign in _SIGNS):
        record.msg, record.args = "A step failed: GENAI_SERVING_DEBUG=1 logs the details", ()
    return True
