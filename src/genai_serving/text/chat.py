"""From a request's prompt to the tokens that the model reads."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from transformers import TokenizersBackend
from transformers.utils.chat_template_utils import mark_control_tokens

from genai_serving.core.errors import InvalidRequestError, ModelError, last_line
from genai_serving.core.requests import Chat, Json, Message, Prompt, Tool, ToolUse, texts_of
from genai_serving.core.settings import ChatSettings
from genai_serving.text import conversation
from genai_serving.text.formats import thought_format, tool_format
from genai_serving.text.replies import ReplyShape
from genai_serving.text.template import Template, turns_of

_PLACEHOLDER = "{prompt}"
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_DEFAULTS = ChatSettings()


@dataclass(frozen=True)
class Encoded:
    text: str
    tokens: list[int]


def load_tokenizer(source: Path | str) -> TokenizersBackend:
    # Unlike AutoTokenizer, this class neither imports torch nor looks for the folder's own code.
    try:
        tokenizer: TokenizersBackend = TokenizersBackend.from_pretrained(source)
    except (OSError, ValueError) as error:
        raise ModelError(f"the tokenizer of {source} does not load: {last_line(error)}") from error
    return tokenizer


class ChatFormat:
    """A model's tokenizer, with its own template, a Jinja one, or a string that holds `{prompt}`."""

    def __init__(self, tokenizer: TokenizersBackend, settings: ChatSettings = _DEFAULTS) -> None:
        self.tokenizer = tokenizer
        tokenizer.model_max_length = sys.maxsize  # the backend checks lengths, so it need not warn
        self._longest_token = max(map(len, tokenizer.get_vocab()))
        self._control_token = re.compile("|".join(map(re.escape, tokenizer.get_added_vocab())) or "(?!)")
        self._leading: list[int] = []
        # Some models keep a second template for chats with tools.
        plain, with_tools = (self._source(settings.chat_template, tools) for tools in (None, list[Any]()))
        self._plain = Template(tokenizer, plain)
        self._with_tools = (
            self._plain if with_tools == plain else Template(tokenizer, with_tools, only_for_tools=True)
        )
        if not self._plain.keeps(("user",)):
            raise ModelError(f"chat_template must hold {_PLACEHOLDER}, or be Jinja that writes `messages`")
        self._tool_format = tool_format(self._with_tools.source, settings.tool_call_parser)
        self._thought = thought_format(self._plain.source, settings.reasoning_parser)

    def encode(self, prompt: Prompt) -> Encoded:
        if isinstance(prompt, Chat):
            return self._encode_chat(prompt)
        if isinstance(prompt, list):
            return Encoded(self.decode(prompt), prompt)
        has_bos = prompt.text.startswith(self.tokenizer.bos_token or "\0")
        tokens = self.tokenizer.encode(
            prompt.text, add_special_tokens=prompt.add_special_tokens and not has_bos
        )
        return Encoded(prompt.text, tokens)

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))

    def fewest_tokens(self, prompt: Prompt) -> int:
        """A bound that needs no tokenising, which would take seconds on a huge prompt."""
        if isinstance(prompt, list):
            return len(prompt)
        return sum(map(len, texts_of(prompt))) // self._longest_token

    def reply_shape(self, prompt: Prompt, encoded: Encoded, tool_use: ToolUse | None) -> ReplyShape:
        ending, thought = encoded.text.rstrip(), self._thought if isinstance(prompt, Chat) else None
        if not thought or ending.endswith(thought.closer):
            return ReplyShape(self._tool_format, tool_use)
        return ReplyShape(self._tool_format, tool_use, thought, thinking=ending.endswith(thought.opener))

    def _encode_chat(self, chat: Chat) -> Encoded:
        template = self._with_tools if chat.tools else self._plain
        tools = list(map(_definition, chat.tools))
        messages = self._fitted(chat.messages, tools, template)
        options = self._variables(chat.template_variables, template) | {
            "tools": tools if tools and template.shows_tools else None,
            "add_generation_prompt": chat.ending == "new turn",
            "continue_final_message": chat.ending == "same turn",
        }
        try:
            text = template.render(messages, **options)
            template.check_keeps(messages)
            messages, options = self._with_marked_keys([messages, options])
            tokens = template.encode(messages, **options)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InvalidRequestError(f"the chat template refuses these messages: {error}") from None
        return Encoded(text, self._leading + tokens)

    def _variables(self, given: Json, template: Template) -> Json:
        """Those that the template reads. Any other must ask for what the model does anyway."""
        read = {name: value for name, value in given.items() if template.reads(name)}
        if not (unread := given.keys() - read.keys()):
            return read
        switch = next(filter(template.reads, _THINKING_SWITCHES), None)
        thought = self._thought or thought_format(template.source, None)
        thinks = bool(thought or switch or template.reads("reasoning_effort"))
        for name in unread:
            if name == "reasoning_effort" and (not thinks or given[name] == "medium"):
                continue
            if name not in _THINKING_SWITCHES and (name, given[name]) != ("reasoning_effort", "none"):
                raise InvalidRequestError(f"{name}: not a variable of this model's chat template")
            wanted = name in _THINKING_SWITCHES and bool(given[name])
            if switch:
                read.setdefault(switch, wanted)
            elif wanted != thinks:
                raise InvalidRequestError(
                    f"{name}: this model {'always thinks' if thinks else 'does not think'}"
                )
        return read

    def _fitted(self, messages: list[Message], tools: list[Json], template: Template) -> list[Message]:
        if tools and not template.shows_tools:
            messages = conversation.with_tools_described(messages, tools, self._tool_format)
        if not template.shows_names:
            messages = conversation.with_names_as_text(messages)
        one_each = all(len(message.get("tool_calls", ())) <= 1 for message in messages)
        if not (template.shows_calls and (one_each or template.shows_parallel_calls)):
            messages = conversation.with_calls_as_text(messages, self._tool_format)
        return messages if template.keeps(turns_of(messages)) else conversation.with_system_as_user(messages)

    def _with_marked_keys(self, data: Any) -> Any:
        """transformers sanitises the values of a schema or of a call's arguments, but not their keys."""
        if isinstance(data, dict):
            return {
                mark_control_tokens(k, self._control_token): self._with_marked_keys(v)
                for k, v in data.items()
            }
        return list(map(self._with_marked_keys, data)) if isinstance(data, list) else data

    def _source(self, given: str | None, tools: list[Any] | None) -> str:
        tokenizer = self.tokenizer
        if isinstance(named := tokenizer.chat_template, dict) and not given and "default" not in named:
            raise ModelError(
                f"the model has no default chat template: set chat_template to one of {', '.join(named)}"
            )
        source = (named and tokenizer.get_chat_template(given, tools)) or given or _PLACEHOLDER
        if _PLACEHOLDER in source and "{%" not in source:
            self._leading = self._missing_bos(source)
            source = _as_jinja(source)
        return source

    def _missing_bos(self, template: str) -> list[int]:
        """The BOS that the tokenizer puts before plain text, unless the template writes it."""
        bos = [self.tokenizer.bos_token_id]
        expected = self.tokenizer.encode("a")[:1] == bos
        return bos if expected and not template.startswith(self.tokenizer.bos_token) else []


def _definition(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _as_jinja(template: str) -> str:
    """A `{prompt}` string has room for one message. As Jinja, it takes the same path as any template."""
    try:
        parts = template.format(prompt="\0").split("\0")
    except (LookupError, ValueError):  # its other braces are meant as they stand
        parts = template.split(_PLACEHOLDER)
    literals = (json.dumps(part, ensure_ascii=False) for part in parts)
    return "{{ " + " ~ messages[-1].content ~ ".join(literals) + " }}"
