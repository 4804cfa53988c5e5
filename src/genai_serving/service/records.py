"""What is known of one call to a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from genai_serving.core.errors import ServingError
from genai_serving.core.requests import Json
from genai_serving.events import Usage


@dataclass
class Record:
    model: str
    operation: str
    inputs: list[Any]
    outputs: list[Any] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    error: ServingError | None = None
    started: datetime = field(default_factory=lambda: datetime.now(UTC))


Observer = Callable[[Record], None]


def text_in(reply: Json) -> str:
    """The answer in a reply or event of any OpenAI route."""
    match reply:
        case {
            "choices": [
                {"message": {"content": str(text)}} | {"delta": {"content": str(text)}} | {"text": str(text)},
                *_,
            ]
        }:
            return text
        case {"type": "response.output_text.delta", "delta": str(text)} | {
            "output": [*_, {"content": [{"text": str(text)}]}]
        }:
            return text
    return ""
