"""Model monitoring records, with token counts."""

import uuid
from contextvars import ContextVar
from typing import Any

from genai_serving.events import Usage
from genai_serving.hosts.mlrun.compat.mlrun import LogPusher

# Of the call that this thread has just made. A model's own `metrics` are shared by concurrent calls.
_usage: ContextVar[Usage] = ContextVar("usage")


def logger_for(model: Any, context: Any) -> Any:
    """MLRun's own logger, or None without `set_tracking`."""
    if not context.stream.enabled:
        return None
    # Only the MLRun API gives uids, so a mock server's models have none.
    model.model_endpoint_uid = model.model_endpoint_uid or uuid.uuid5(uuid.NAMESPACE_URL, model.name).hex
    return LogPusher(model, context, _WithTokens(context.stream.output_stream))


def count_tokens(calls: list[Usage]) -> None:
    _usage.set(sum(calls, Usage()))


class _WithTokens:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def push(self, records: list[dict[str, Any]], **options: Any) -> None:
        counts = _usage.get(Usage()).counts()
        self._stream.push(
            [each | {"metrics": each.get("metrics", {}) | counts} for each in records], **options
        )
