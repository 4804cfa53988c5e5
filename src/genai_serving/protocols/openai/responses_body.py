"""A `/v1/responses` request, as the chat that it amounts to."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from genai_serving.core.body import Body, OpenBody
from genai_serving.core.errors import InvalidRequestError, validated
from genai_serving.core.fields import ValidText, only
from genai_serving.core.requests import Json
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.openai.messages import as_messages
from genai_serving.protocols.openai.options import Labels, SamplingOptions, StreamOptions


class TextOptions(Body):
    format: Json = {"type": "text"}
    verbosity: str | None = None


class Reasoning(OpenBody):
    known = {"max_tokens": (), "enabled": (), "exclude": (False,)}

    effort: str | None = None


class ResponsesBody(SamplingOptions, Labels):
    input: Annotated[
        list[Json], Field(min_length=1), BeforeValidator(as_messages, json_schema_input_type=str | list[Json])
    ]
    instructions: ValidText | None = None
    max_output_tokens: PositiveInt | None = None
    tools: list[Json] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    chat_template_kwargs: Json = {}
    enable_thinking: bool | None = None
    cache_salt: str | None = None
    # Thinking is returned as it is, so there is nothing to encrypt.
    include: list[Literal["reasoning.encrypted_content"]] = []
    truncation: Annotated[str, only("disabled")] = "disabled"
    background: Annotated[bool, only(False)] = False
    top_logprobs: Annotated[int, only(0)] = 0

    @model_validator(mode="after")
    def _can_be_echoed(self) -> Self:
        self.model_dump_json(exclude={"input"})  # raises on a lone surrogate
        return self

    def chat(self) -> ChatBody:
        same = {
            *SamplingOptions.model_fields,
            "parallel_tool_calls",
            "chat_template_kwargs",
            "enable_thinking",
            "cache_salt",
        }
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        translated = {
            "messages": system + _messages(self.input),
            "max_completion_tokens": self.max_output_tokens,
            "tools": list(map(_nested, self.tools)),
            "tool_choice": self._tool_choice(),
            "response_format": _nested(self.text.format),
            "verbosity": self.text.verbosity,
            "reasoning_effort": self.reasoning.effort,
        }
        return validated(ChatBody, self.model_dump(include=same) | translated)

    def _tool_choice(self) -> str | Json:
        choice = self.tool_choice
        if isinstance(choice, dict) and isinstance(choice.get("tools"), list):
            choice = choice | {"tools": list(map(_nested, choice["tools"]))}
        return choice if isinstance(choice, str) else _nested(choice)


def _nested(flat: Any) -> Any:
    """Chat keeps an object's fields under the name of its type."""
    if not isinstance(flat, dict) or len(flat) == 1 or not isinstance(kind := flat.get("type"), str):
        return flat
    return {"type": kind, kind: {name: value for name, value in flat.items() if name != "type"}}


def _messages(items: list[Json]) -> list[Json]:
    messages: list[Json] = []

    def assistant() -> Json:
        """One turn arrives as several items: its thinking, its text and its calls."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
        return messages[-1]

    for item in items:
        match item.get("type", "message"):
            case "message" if item.get("role") == "assistant" and "content" not in assistant():
                assistant()["content"] = item.get("content")
            case "message":
                messages.append({"role": item.get("role"), "content": item.get("content")})
            case "reasoning":
                parts = item["content"] if isinstance(item.get("content"), list) else []
                assistant()["reasoning"] = "".join(
                    str(part.get("text")) for part in parts if isinstance(part, dict)
                )
            case "function_call":
                function = {"name": item.get("name"), "arguments": item.get("arguments")}
                assistant().setdefault("tool_calls", []).append(
                    {"id": item.get("call_id"), "function": function}
                )
            case "function_call_output":
                messages.append(
                    {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
                )
            case other:
                raise InvalidRequestError(f"input: items of the type {other!a} are not supported")
    return messages
