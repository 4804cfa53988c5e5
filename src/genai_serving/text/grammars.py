"""From a request's output format and tool choice to a grammar over the model's tokens."""

import json
import re
from functools import cached_property, lru_cache

import llguidance
import llguidance.hf
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from transformers import TokenizersBackend

from genai_serving.errors import FormatError
from genai_serving.generation import Json, Pattern
from genai_serving.text.formats import MARKERS, ToolFormat
from genai_serving.text.replies import ReplyShape
from genai_serving.text.trial import try_compiling

_JSON_STYLE = {
    # A model that is denied its usual layout writes worse JSON, and one with no limit can write only spaces.
    "whitespace_flexible": True,
    "whitespace_pattern": r"[\x20\x09]|\x0A[\x20\x09]{0,32}",
    # Otherwise a model that begins a \u escape can finish it only as a control character.
    "json_allow_general_unicode_escapes": True,
}
_ANY_TEXT = "/(?s:.*)/"
_MARKER = re.compile(f"({'|'.join(map(re.escape, MARKERS))})")


class Grammars:
    def __init__(
        self, tokenizer: TokenizersBackend, vocab_size: int, end_tokens: frozenset[int], max_seconds: float
    ) -> None:
        self._tokenizer, self._vocab_size, self._end_tokens = tokenizer, vocab_size, end_tokens
        self._max_seconds = max_seconds
        self._added = tokenizer.get_added_vocab()
        self._compiled = lru_cache(maxsize=32)(self._compile)

    @cached_property
    def vocabulary(self) -> LLTokenizer:
        """It takes up to a second to build, so start-up does not wait for it."""
        size = max(self._vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, size, sorted(self._end_tokens))

    def matcher(self, constraint: Json | Pattern | list[str] | None, shape: ReplyShape) -> LLMatcher:
        """Shared between requests: copy it before use."""
        rules: list[str] = []
        answers = [] if constraint is None else [_expression(constraint)]
        given = list(answers)
        if use := shape.tool_use:
            given += [_expression(tool.parameters) for tool in use.tools]
            calls = self._calls(shape, rules)
            if use.required:
                answers = [calls]
            else:
                answers += [calls] if answers else self._text_or_calls(shape.tool_format, calls, rules)
        start = f"({' | '.join(answers)})"
        if thought := shape.thought:
            rest = self._text_until(thought.closer, "thought", rules) + r" /\n{1,2}/?"
            start = (
                f"{rest} {start}" if shape.thinking else f"({self._literal(thought.opener)} {rest})? {start}"
            )
        return self._compiled("\n".join([f"start: {start}", *rules]), tuple(given))

    def _calls(self, shape: ReplyShape, rules: list[str]) -> str:
        form, use = shape.tool_format, shape.tool_use
        assert use
        each = (
            f"{self._literal(form.head_of(tool.name))} {_expression(tool.parameters)}" for tool in use.tools
        )
        rules.append(f"call: ({' | '.join(each)}) {self._literal(form.tail)}")
        more = f"({self._literal(form.between)} call)*" if use.parallel else ""
        rules.append(f"calls: call {more} {self._literal(form.closing)}")
        return f"{self._literal(form.opening)} calls"

    def _text_or_calls(self, form: ToolFormat, calls: str, rules: list[str]) -> list[str]:
        if not form.opening:
            return [calls, r"/[^{\s](?s:.*)/"]
        opener = form.openers[0]
        rest = self._literal(form.opening.removeprefix(opener))
        return [_ANY_TEXT, f"{self._text_until(opener, 'preamble', rules)} {rest} calls"]

    def _text_until(self, marker: str, name: str, rules: list[str]) -> str:
        literal = self._literal(marker)
        if literal.startswith("<["):
            return f"{_ANY_TEXT} {literal}"
        rules.append(f"{name}[lazy]: {_ANY_TEXT} {literal}")
        return name

    def _literal(self, text: str) -> str:
        """A string in a grammar never matches a special token, which must be named by its id."""
        added = self._added
        return " ".join(
            f"<[{added[part]}]>"
            if part in added and self.vocabulary.is_special_token(added[part])
            else json.dumps(part)
            for part in _MARKER.split(text)
            if part
        )

    def _compile(self, lark: str, given: tuple[str, ...]) -> LLMatcher:
        try_compiling(given, self._max_seconds)
        grammar, limits = LLMatcher.grammar_from_lark(lark), LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self.vocabulary, grammar, log_level=0, limits=limits)
        if matcher.is_error():
            raise FormatError(re.sub(r"^(at \d+\(\d+\): )+", "", matcher.get_error()))
        return matcher


def _expression(constraint: Json | Pattern | list[str]) -> str:
    if isinstance(constraint, Pattern):
        return f"/{llguidance.regex_to_lark(constraint.regex, '')}/"
    if isinstance(constraint, list):
        return f"({' | '.join(json.dumps(choice, ensure_ascii=False) for choice in constraint)})"
    return f"%json {json.dumps(constraint | {'x-guidance': _JSON_STYLE})}"
