"""Keeping requests out of a deployed function's log."""

import logging
from typing import Any

from genai_serving.progress import log

# When a step fails, MLRun and storey log the event's body and the exception's message.
_SIGNS = ("Traceback (most recent call last)", "when processing an event")


def hide_failure_details(context: Any) -> None:
    if not log.isEnabledFor(logging.DEBUG):
        context.logger._logger.addFilter(_without_details)


def _without_details(record: logging.LogRecord) -> bool:
    if any(sign in record.getMessage() for sign in _SIGNS):
        record.msg, record.args = "A step failed: GENAI_SERVING_DEBUG=1 logs the details", ()
    return True
