"""How each family of models marks its tool calls and its thinking."""

import json
from dataclasses import dataclass

from genai_serving.core.settings import ReasoningParser, ToolCallParser


@dataclass(frozen=True)
class ToolFormat:
    """Calls are written as `opening`, then `head` + arguments + `tail` for each, then `closing`."""

    parser: ToolCallParser
    # Text that gives the format away in a chat template.
    sign: str
    # What may start and end calls in an answer.
    openers: tuple[str, ...]
    closers: tuple[str, ...] = ()
    opening: str = ""
    head: str = '{"name": "NAME", "arguments": '
    tail: str = "}"
    between: str = ", "
    closing: str = ""

    def write(self, calls: list[tuple[str, object]]) -> str:
        written = (
            self.head_of(name) + json.dumps(arguments, ensure_ascii=False) for name, arguments in calls
        )
        return self.opening + self.between.join(call + self.tail for call in written) + self.closing

    def head_of(self, name: str) -> str:
        return self.head.replace("NAME", name)


# The first is also taught to models whose template has no tools.
_TOOL_FORMATS = [
    ToolFormat(
        "hermes",
        sign="<tool_call>",
        openers=("<tool_call>",),
        closers=("</tool_call>",),
        opening="<tool_call>\n",
        between="\n</tool_call>\n<tool_call>\n",
        closing="\n</tool_call>",
    ),
    ToolFormat(
        "llama3_json",
        sign="<|start_header_id|>",
        openers=("<|python_tag|>",),
        head='{"name": "NAME", "parameters": ',
        between="; ",
    ),
    ToolFormat(
        "mistral",
        sign="[ARGS]",
        openers=("[TOOL_CALLS]",),
        opening="[TOOL_CALLS]",
        head="NAME[ARGS]",
        tail="",
        between="[TOOL_CALLS]",
    ),
    ToolFormat(
        "mistral", sign="[TOOL_CALLS]", openers=("[TOOL_CALLS]",), opening="[TOOL_CALLS][", closing="]"
    ),
    ToolFormat(
        "phi4_mini_json",
        sign="<|tool|>",
        openers=("functools", "<|tool_call|>"),
        closers=("<|/tool_call|>",),
        opening="functools[",
        closing="]",
    ),
]


@dataclass(frozen=True)
class ThoughtFormat:
    opener: str
    closer: str


_THOUGHT_FORMATS: dict[ReasoningParser, ThoughtFormat] = {
    "deepseek_r1": ThoughtFormat("<think>", "</think>"),
    "qwen3": ThoughtFormat("<think>", "</think>"),
    "mistral": ThoughtFormat("[THINK]", "[/THINK]"),
}

# These stay in the decoded text even where they are special tokens, so that the parser sees them.
MARKERS = frozenset(
    [
        *(marker for each in _TOOL_FORMATS for marker in each.openers + each.closers),
        *(marker for each in _THOUGHT_FORMATS.values() for marker in (each.opener, each.closer)),
        "[ARGS]",
        "[CALL_ID]",
    ]
)


def tool_format(template: str, parser: ToolCallParser | None) -> ToolFormat:
    candidates = [each for each in _TOOL_FORMATS if parser in (None, each.parser)]
    return next((each for each in candidates if each.sign in template), candidates[-1 if parser else 0])


def thought_format(template: str, parser: ReasoningParser | None) -> ThoughtFormat | None:
    if parser:
        return _THOUGHT_FORMATS.get(parser)
    return next((each for each in _THOUGHT_FORMATS.values() if each.closer in template), None)
