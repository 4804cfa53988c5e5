"""A chat's messages, in every form that the specification allows."""

import hashlib
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import from_json

from genai_serving.core import known_options
from genai_serving.core.body import OpenBody
from genai_serving.core.fields import ValidText
from genai_serving.core.requests import Json, Message

# The field that holds the text, for each type of part.
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_ROLES = {"developer": "system", "function": "tool"}


def joined(content: Any) -> Any:
    return "\n".join(map(_text_of, content)) if isinstance(content, list) else content


def _text_of(part: Any) -> str:
    kind = str(part.get("type")) if isinstance(part, dict) else None
    text = part.get(_TEXT_PARTS[kind]) if kind in _TEXT_PARTS else part
    if not isinstance(text, str):
        raise ValueError(
            f'only parts of the form {{"type": "text", "text": ...}} are supported, not {kind!a}'
        )
    return text


def _parse_arguments(arguments: Any) -> Any:
    """The API carries them as a string, and templates expect an object.

    They are a model's own words, which can be cut short or not JSON at all, and the chat must still go on.
    """
    if not isinstance(arguments, str):
        return arguments
    with suppress(ValueError, TypeError):
        if isinstance(parsed := from_json(arguments.strip() or "{}", allow_partial="trailing-strings"), dict):
            return parsed
    return {"arguments": arguments}


class FunctionCall(OpenBody):
    known = {"parameters": (), "args": (), "input": ()}

    name: ValidText
    arguments: Annotated[Json, BeforeValidator(_parse_arguments, json_schema_input_type=str | Json)] = {}
    parsed_arguments: Any = None


class ToolCall(OpenBody):
    known = {}

    id: ValidText = ""
    type: Literal["function"] = "function"
    function: FunctionCall
    index: int | None = None


class ChatMessage(OpenBody):
    known = known_options.MESSAGE
    synonyms = {"thinking": "reasoning"}

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[ValidText, BeforeValidator(joined, json_schema_input_type=str | list[Json] | None)] = (
        ""
    )
    name: ValidText | None = None
    refusal: ValidText = ""
    reasoning: ValidText | None = None
    reasoning_content: ValidText | None = None
    tool_calls: list[ToolCall] = []
    function_call: FunctionCall | None = None
    tool_call_id: ValidText = ""
    # Clients send a reply's message back as they got it.
    annotations: Any = None
    parsed: Any = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role in ("system", "developer", "user") and "content" not in self.model_fields_set:
            raise ValueError("content is required")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("only the assistant calls tools")
        return self

    def message(self) -> Message:
        role = _ROLES.get(self.role, self.role)
        calls = [ToolCall(function=self.function_call)] if self.function_call else self.tool_calls
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning or self.reasoning_content,
            "tool_calls": [
                {
                    "id": _short(call.id),
                    "type": "function",
                    "function": call.function.model_dump(include={"name", "arguments"}),
                }
                for call in calls
            ],
            "tool_call_id": role == "tool" and _short(self.tool_call_id),
        }
        return {"role": role, "content": self.content or self.refusal} | {
            k: v for k, v in optional.items() if v
        }


Messages = Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]


def as_messages(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


def as_prompt_or_messages(messages: list[Any]) -> Json:
    """As an input of `infer` has them."""
    match messages:
        case [{"role": "user", "content": str(text), **others}] if not others:
            return {"prompt": text}
    return {"messages": messages}


def _short(call_id: str) -> str:
    """Mistral's templates take only ids of nine letters and digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
