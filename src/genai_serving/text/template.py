"""A chat template, and what probing shows that it can write."""

import inspect
import json
import re
from functools import lru_cache
from typing import Any

import jinja2
from transformers import TokenizersBackend

from genai_serving.core.errors import InvalidRequestError, ModelError
from genai_serving.core.requests import Json, Message
from genai_serving.system.transformers_compat import CONTROL_END, CONTROL_START

# A turn is named by its role, or thus if it is the assistant's and has tool calls.
CALL = "call"

_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "A probe.",
        "parameters": {"type": "object", "properties": {}},
    },
}
_NOT_VARIABLES = {"messages", *inspect.signature(TokenizersBackend.apply_chat_template).parameters}


class Template:
    def __init__(self, tokenizer: TokenizersBackend, source: str, *, only_for_tools: bool = False) -> None:
        self._tokenizer, self.source = tokenizer, source
        self._always = {"tools": [_PROBE_TOOL]} if only_for_tools else {}
        self.keeps = lru_cache(maxsize=256)(self._shows_every_turn)
        self.shows_tools = "probe_tool" in self._probe([_turn(0, "user")], tools=[_PROBE_TOOL])
        self.shows_names = "probe_name" in self._probe([_turn(0, "user") | {"name": "probe_name"}])
        self.shows_calls = self.keeps(("user", CALL, "tool"))
        two_calls = _turn(1, CALL) | {
            "tool_calls": _turn(1, CALL)["tool_calls"] + _turn(2, CALL)["tool_calls"]
        }
        self.shows_parallel_calls = "turn_2_" in self._probe([_turn(0, "user"), two_calls, _turn(3, "tool")])

    def render(self, messages: list[Message], **options: Any) -> str:
        turns: Any = messages
        return str(
            self._tokenizer.apply_chat_template(turns, chat_template=self.source, tokenize=False, **options)
        )

    def encode(self, messages: list[Message], **options: Any) -> list[int]:
        """Control tokens that are typed in a message or a tool stay text."""
        turns: Any = messages
        has_objects = options.get("tools") or CALL in turns_of(messages)
        source = _with_marks_restored(self.source) if has_objects else self.source
        tokens: Any = self._tokenizer.apply_chat_template(
            turns, chat_template=source, sanitize_control_tokens=True, return_dict=False, **options
        )
        return list(tokens)

    def reads(self, name: str) -> bool:
        """Whether a request may set this variable. The other arguments of the tokenizer are not variables."""
        reserved = name in _NOT_VARIABLES or name in self._tokenizer.special_tokens_map
        return (
            not reserved and name.isidentifier() and bool(re.search(rf"{{[{{%][^}}]*\b{name}\b", self.source))
        )

    def check_keeps(self, messages: list[Message]) -> None:
        if not self.keeps(turns := turns_of(messages)):
            raise InvalidRequestError(
                f"the chat template would drop some of these messages: {', '.join(turns)}"
            )

    def _shows_every_turn(self, turns: tuple[str, ...]) -> bool:
        text = self._probe([_turn(index, turn) for index, turn in enumerate(turns)])
        return set(re.findall(r"turn_(\d+)_", text)) >= set(map(str, range(len(turns))))

    def _probe(self, messages: list[Message], **options: Any) -> str:
        try:
            return self.render(messages, add_generation_prompt=True, **self._always | options)
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(f"chat_template is not valid Jinja: {error}") from None
        except (jinja2.TemplateError, TypeError):
            return ""


def turns_of(messages: list[Message]) -> tuple[str, ...]:
    return tuple(CALL if message.get("tool_calls") else message["role"] for message in messages)


def _with_marks_restored(source: str) -> str:
    """A template that prints an object as Python or as ASCII JSON escapes the marks around typed tokens."""
    filters = (
        f"replace({escape(mark)[1:-1]!r}, '{mark}')"
        for mark in (CONTROL_START, CONTROL_END)
        for escape in (repr, json.dumps)
    )
    return "{% filter " + " | ".join(filters) + " +%}" + source.removesuffix("\n") + "{%+ endfilter %}"


def _turn(index: int, turn: str) -> Message:
    mark, call_id = f"turn_{index}_", "123456789"
    if turn == CALL:
        call: Json = {"id": call_id, "type": "function", "function": {"name": mark, "arguments": {}}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}
    return {"role": turn, "content": mark} | ({"tool_call_id": call_id} if turn == "tool" else {})
