"""Splitting an answer, as it arrives, into thinking, text and tool calls."""

import json
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import regex

from genai_serving.core.requests import ToolUse
from genai_serving.events import Call, Piece, Text, Thought
from genai_serving.text.formats import ThoughtFormat, ToolFormat

T = TypeVar("T")
# A step of the parser. It yields to wait for more text.
Reading = Generator[None, None, T]


@dataclass(frozen=True)
class ReplyShape:
    """What an answer may hold besides text."""

    tool_format: ToolFormat
    tool_use: ToolUse | None = None
    thought: ThoughtFormat | None = None
    # Whether the prompt has already opened the thought.
    thinking: bool = False


class ReplyParser:
    """The pieces do not depend on how the text is split. What only looks like a call stays text."""

    def __init__(self, shape: ReplyShape) -> None:
        self._shape = shape
        self._text, self._at, self._ended = "", 0, False
        self._pieces: list[Piece] = []
        self._reading = self._reply()
        self.calls = 0
        self.in_thought = shape.thinking
        # The one call that was allowed is complete.
        self.done = False

    def push(self, text: str, *, last: bool = False) -> list[Piece]:
        self._text += text
        self._ended, self._pieces = last, []
        next(self._reading, None)
        return self._pieces

    def _reply(self) -> Reading[None]:
        shape = self._shape
        if shape.thought and (shape.thinking or (yield from self._take(_any([shape.thought.opener])))):
            self.in_thought = True
            yield from self._skip_space()
            yield from self._copy_until(_any([shape.thought.closer]), Thought)
            self.in_thought = False
            yield from self._skip_space()
        if not shape.tool_use:
            yield from self._copy_until(None, Text)
            return
        if not shape.tool_format.opening:
            yield from self._calls()
        while not self.done and (
            opener := (yield from self._copy_until(_any(shape.tool_format.openers), Text))
        ):
            if not (yield from self._calls()):
                self._pieces.append(Text(opener))

    def _calls(self) -> Reading[bool]:
        assert self._shape.tool_use
        before = self.calls
        while not self.done and (yield from self._call([tool.name for tool in self._shape.tool_use.tools])):
            self.done = not self._shape.tool_use.parallel
        if self.calls > before:
            while (yield from self._take(_any(["]", *self._shape.tool_format.closers]))):
                pass
            yield from self._skip_space()
        return self.calls > before

    def _call(self, names: list[str]) -> Reading[bool]:
        start, lead, name = self._at, r"[\s\[,;]*", f"(?P<name>{'|'.join(map(regex.escape, names))})"
        in_json = rf'(?P<outer>\{{)\s*"name"\s*:\s*"{name}"\s*,\s*"(?:arguments|parameters)"\s*:'
        if head := (yield from self._take(rf"{lead}(?:{in_json}|{name}(?:\[CALL_ID\]\w+)?\[ARGS\])\s*\{{")):
            self._pieces.append(Call(self.calls, head["name"], "{"))
            self.calls += 1
            yield from self._close_object(partial(Call, self.calls - 1, ""))
            if head["outer"]:
                yield from self._close_object(None)
            return True
        # The name comes last, or the arguments are missing or quoted: there is nothing to stream.
        if brace := (yield from self._take(lead + r"\{")):
            yield from self._close_object(None)
            if call := _whole_call(self._text[brace.end() - 1 : self._at], names):
                self._pieces.append(Call(self.calls, *call))
                self.calls += 1
                return True
        self._at = start
        return False

    def _close_object(self, kind: Callable[[str], Piece] | None) -> Reading[None]:
        """Read up to the brace that closes an open JSON object."""
        depth, quoted, escaped = 1, False, False
        while depth and (yield from self._has_text()):
            end = self._at
            while depth and end < len(self._text):
                char, end = self._text[end], end + 1
                if quoted:
                    quoted, escaped = escaped or char != '"', not escaped and char == "\\"
                else:
                    quoted, depth = char == '"', depth + (char == "{") - (char == "}")
            self._emit(kind, end)

    def _copy_until(self, pattern: str | None, kind: Callable[[str], Piece]) -> Reading[str]:
        """The marker that ended the copy, if any did."""
        while (yield from self._has_text()):
            found = (
                regex.search(pattern, self._text, pos=self._at, partial=not self._ended) if pattern else None
            )
            self._emit(kind, found.start() if found else len(self._text))
            if found and not found.partial:
                self._at = found.end()
                return found[0]
            if not self._ended:
                yield
        return ""

    def _take(self, pattern: str) -> Reading["regex.Match[str] | None"]:
        while (
            found := regex.match(pattern, self._text, pos=self._at, partial=not self._ended)
        ) and found.partial:
            yield
        self._at = found.end() if found else self._at
        return found

    def _skip_space(self) -> Reading[None]:
        while (yield from self._has_text()) and self._text[self._at].isspace():
            self._at += 1

    def _has_text(self) -> Reading[bool]:
        while self._at == len(self._text) and not self._ended:
            yield
        return self._at < len(self._text)

    def _emit(self, kind: Callable[[str], Piece] | None, end: int) -> None:
        if kind and end > self._at:
            self._pieces.append(kind(self._text[self._at : end]))
        self._at = end


def _any(markers: Iterable[str]) -> str:
    return rf"\s*(?:{'|'.join(map(regex.escape, markers))})"


def _whole_call(text: str, names: list[str]) -> tuple[str, str] | None:
    try:
        call = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if call.get("name") not in names or call.keys() - {"name", "arguments", "parameters", "type", "id"}:
        return None
    arguments = call.get("arguments") or call.get("parameters") or {}
    return call["name"], arguments if isinstance(arguments, str) else json.dumps(arguments)
