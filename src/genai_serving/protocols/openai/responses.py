"""`/v1/responses`, with nothing stored. A plain reply is the last event of the stream."""

import itertools
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Self

from genai_serving.core.errors import validated
from genai_serving.core.requests import Json
from genai_serving.events import Call, Delta, Event, Piece, Started, Text, Usage
from genai_serving.protocols.openai.rendering import new_id
from genai_serving.protocols.openai.responses_body import ResponsesBody
from genai_serving.protocols.wire import Reply, Stream, data_frame, stream
from genai_serving.service.model import Model

_ECHOED = {
    *("instructions", "max_output_tokens", "metadata", "parallel_tool_calls"),
    *("temperature", "text", "tool_choice", "tools", "top_p", "truncation"),
}
# For each type of item, the name of its text's events and of the field that holds the whole text.
_TEXT_EVENTS = {
    "message": ("output_text", "text"),
    "reasoning": ("reasoning_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
}


async def create(model: Model, data: Json) -> Reply | Stream:
    """A response, which is not stored."""
    body = validated(ResponsesBody, data).inherit(model.backend.sampling_defaults)
    writer = ResponseWriter(body.model or model.name, body.model_dump(include=_ECHOED))
    events = writer.events(model.generate(body.chat().chat_request()))
    return (
        await stream_named(events)
        if body.stream
        else Reply([event async for event in events][-1]["response"])
    )


async def stream_named(events: AsyncGenerator[Json, None]) -> Stream:
    numbers = itertools.count()

    def frame(event: Json) -> bytes:
        if "type" not in event:
            event = event["error"] | event | {"type": "error"}
        return f"event: {event['type']}\n".encode() + data_frame(event | {"sequence_number": next(numbers)})

    return await stream(events, frame)


class ResponseWriter:
    def __init__(self, model: str, echoed: Json) -> None:
        self._head = echoed | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "store": False,
            "error": None,
            "incomplete_details": None,
        }
        self._output: list[Json] = []
        # The item that is being written, without its text, and that text.
        self._item: Json = {}
        self._text = ""

    @classmethod
    def echoing(cls, model: Model, data: Json) -> Self:
        """For a body that another server has checked."""
        defaults = ResponsesBody.model_construct(input=[]).model_dump(include=_ECHOED)
        return cls(model.name, defaults | {name: data[name] for name in _ECHOED & data.keys()})

    async def events(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Json, None]:
        status = "completed"
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Started):
                    news = [self._state(name, "in_progress") for name in ("created", "in_progress")]
                elif isinstance(event, Delta):
                    status = "incomplete" if event.finish_reason == "length" else status
                    news = [each for piece in event.pieces for each in self._write(piece)]
                else:
                    news = [
                        *(() if self._item else self._open(Text(""))),
                        *self._close(status),
                        self._end(status, event),
                    ]
                for each in news:
                    yield each

    def _write(self, piece: Piece) -> Iterator[Json]:
        if _item_type(piece) != self._item.get("type") or (isinstance(piece, Call) and piece.name):
            yield from self._close("completed")
            yield from self._open(piece)
        self._text += piece.text
        yield self._text_event("delta", delta=piece.text)

    def _open(self, piece: Piece) -> Iterator[Json]:
        item: Json
        if isinstance(piece, Call):
            item = {"id": new_id("fc_"), "call_id": new_id("call_"), "name": piece.name, "arguments": ""}
        elif isinstance(piece, Text):
            item = {"id": new_id("msg_"), "role": "assistant", "content": []}
        else:
            item = {"id": new_id("rs_"), "summary": [], "content": []}
        self._item, self._text = item | {"type": _item_type(piece), "status": "in_progress"}, ""
        yield {"type": "response.output_item.added", "output_index": len(self._output), "item": self._item}
        if "content" in item:
            yield self._item_event("content_part.added", part=self._part())

    def _close(self, status: str) -> Iterator[Json]:
        if not self._item:
            return
        yield self._text_event("done", **{_TEXT_EVENTS[self._item["type"]][1]: self._text})
        if "content" in self._item:
            yield self._item_event("content_part.done", part=self._part())
        whole = {"content": [self._part()]} if "content" in self._item else {"arguments": self._text}
        item = self._item | whole | {"status": status}
        yield {"type": "response.output_item.done", "output_index": len(self._output), "item": item}
        self._output.append(item)

    def _part(self) -> Json:
        if self._item["type"] == "reasoning":
            return {"type": "reasoning_text", "text": self._text}
        return {"type": "output_text", "text": self._text, "annotations": [], "logprobs": []}

    def _text_event(self, stage: str, **fields: object) -> Json:
        kind = self._item["type"]
        extras: Json = {"message": {"logprobs": []}, "function_call": {"name": self._item.get("name")}}
        return self._item_event(f"{_TEXT_EVENTS[kind][0]}.{stage}", **fields, **extras.get(kind, {}))

    def _item_event(self, name: str, /, **fields: object) -> Json:
        place = {"item_id": self._item["id"], "output_index": len(self._output)}
        return {"type": f"response.{name}", **place, **fields} | (
            {"content_index": 0} if "content" in self._item else {}
        )

    def _state(self, name: str, status: str, **fields: object) -> Json:
        response = self._head | {"status": status, "output": list(self._output), **fields}
        return {"type": f"response.{name}", "response": response}

    def _end(self, status: str, usage: Usage) -> Json:
        counts = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }
        why = {"reason": "max_output_tokens"} if status == "incomplete" else None
        return self._state(status, status, usage=counts, incomplete_details=why)


def _item_type(piece: Piece) -> str:
    return (
        "function_call" if isinstance(piece, Call) else "message" if isinstance(piece, Text) else "reasoning"
    )
