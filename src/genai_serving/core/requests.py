"""What protocols ask of a language model."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from genai_serving.core.sampling import Sampling, greedy

DEFAULT_MAX_TOKENS = 2048

Json = dict[str, Any]
# In the shape that chat templates read: `role`, `content`, and perhaps `name`, `tool_calls` and so on.
Message = Json


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Json
    description: str = ""
    # Its arguments must fit the schema even when the model is free to choose.
    strict: bool = False


@dataclass(frozen=True)
class ToolUse:
    """Which of a chat's tools the answer may call."""

    tools: tuple[Tool, ...]
    required: bool = False
    parallel: bool = True


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: tuple[Tool, ...] = ()
    template_variables: Json = field(default_factory=dict)
    ending: Literal["new turn", "same turn", "nothing"] = "new turn"


@dataclass(frozen=True)
class PlainText:
    """Text to continue, with no chat template."""

    text: str
    add_special_tokens: bool = True


Prompt = Chat | PlainText | list[int]


def texts_of(prompt: Chat | PlainText) -> list[str]:
    return [prompt.text] if isinstance(prompt, PlainText) else [each["content"] for each in prompt.messages]


@dataclass(frozen=True)
class Pattern:
    regex: str


# A JSON schema, a pattern, or the only answers allowed.
Constraint = Json | Pattern | list[str]


@dataclass(frozen=True)
class Request:
    """`max_tokens` and `min_tokens` count the answer; `max_length` and `min_length` count the prompt too."""

    prompt: Prompt
    sampling: Sampling = field(default_factory=greedy)
    n: int = 1
    max_tokens: int | None = None
    min_tokens: int = 0
    max_length: int | None = None
    min_length: int = 0
    stop: tuple[str, ...] = ()
    stop_tokens: frozenset[int] = frozenset()
    include_stop: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    # How many alternatives to list beside each token's own log-probability; None for no scores at all.
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    constraint: Constraint | None = None
    tool_use: ToolUse | None = None
    cache_salt: str | None = None
    # The same for all the prompts of one call, which then take turns with other calls as one.
    owner: Hashable = None
