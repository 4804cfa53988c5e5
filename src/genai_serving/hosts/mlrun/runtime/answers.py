"""An answer's pieces as the output that steps read, and back."""

import json
from collections.abc import Iterable
from typing import Any

from genai_serving.core.errors import ServingError
from genai_serving.core.requests import Json
from genai_serving.events import Call, Delta, Piece, Text, Thought

# The fields that hold an answer's text, for each kind of model.
TEXT_FIELDS = ("prediction", "generated_text", "answer", "summary_text", "translation_text")


def output_of(answer: Delta, field: str) -> Json:
    calls = [
        {"type": "function", "function": {"name": call.name, "arguments": call.text}} for call in answer.calls
    ]
    optional = {"reasoning": answer.thought, "tool_calls": calls}
    return {field: answer.text} | {name: value for name, value in optional.items() if value}


def pieces_of(output: Any, field: str) -> list[Piece]:
    """An output of another shape is what `infer` would have answered, so that is the text, as JSON."""
    # A step may have chosen a model of another kind.
    fields = [each for each in (field, *TEXT_FIELDS) if each in output] if isinstance(output, dict) else []
    if fields:
        thought, text = output.get("reasoning"), _as_text(output[fields[0]])
        return [
            *([Thought(thought)] if thought and isinstance(thought, str) else []),
            *([Text(text)] if text else []),
            *(_call(index, call) for index, call in enumerate(output.get("tool_calls") or [])),
        ]
    return [Text(_as_text(output))]


def says_the_same(one: Delta, other: Delta) -> bool:
    return _content(one) == _content(other)


def revised(original: Delta, pieces: Iterable[Piece]) -> Delta:
    """Once an answer has changed, its tokens, scores and stop string would give the original away."""
    answer = Delta(original.choice, list(pieces))
    if original.finish_reason and says_the_same(answer, original):
        return original
    ended_well = original.finish_reason in (None, "stop", "tool_calls")
    answer.finish_reason = (
        ("tool_calls" if answer.calls else "stop") if ended_well else original.finish_reason
    )
    return answer


def _content(answer: Delta) -> tuple[object, ...]:
    return answer.text, answer.thought, [(call.name, call.text) for call in answer.calls]


def _call(index: int, call: Any) -> Call:
    match call:
        case {"function": {"name": str(name), "arguments": arguments}}:
            return Call(index, name, _as_text(arguments))
    raise ServingError("a step has left a tool call with no function.name or function.arguments")


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
