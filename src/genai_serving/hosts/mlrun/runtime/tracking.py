"""Model monitoring records, with token counts."""

import uuid
from contextvars import ContextVar
from typing import Any

from mlrun.serving.v2_serving import _ModelLogPusher
from pydantic_core import to_jsonable_python

from genai_serving.events import Usage
from genai_serving.service.records import Record

# Of the call that this thread has just made. A model's own `metrics` are shared by concurrent calls.
_usage: ContextVar[Usage] = ContextVar("usage")


def logger_for(model: Any, context: Any) -> Any:
    """MLRun's own logger, or None without `set_tracking`."""
    if not context.stream.enabled:
        return None
    # Only the MLRun API gives uids, so a mock server's models have none.
    model.model_endpoint_uid = model.model_endpoint_uid or uuid.uuid5(uuid.NAMESPACE_URL, model.name).hex
    return _ModelLogPusher(model, context, _WithTokens(context.stream.output_stream))


def count_tokens(records: list[Record]) -> None:
    _usage.set(sum((record.usage for record in records), Usage()))


def push(logger: Any, record: Record) -> None:
    """For a call that did not pass through the graph."""
    count_tokens([record])
    outputs = to_jsonable_python(record.outputs, fallback=lambda vector: vector.tolist())
    request = {"id": uuid.uuid4().hex, "inputs": [[each] for each in record.inputs]}
    logger.push(
        record.started,
        request,
        {"outputs": outputs},
        record.operation,
        record.error,
        logger.model.model_endpoint_uid,
    )


class _WithTokens:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def push(self, records: list[dict[str, Any]], **options: Any) -> None:
        counts = _usage.get(Usage()).counts()
        self._stream.push(
            [each | {"metrics": each.get("metrics", {}) | counts} for each in records], **options
        )
