"""From a request's output format and tool choice to a grammar over the model's tokens."""

import json
import re
from functools import cached_property, lru_cache

import llguidance
import llguidance.hf
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from transformers import TokenizersBackend

from genai_serving.core.errors import FormatError, UnfitAnswerError
from genai_serving.core.requests import Constraint, Json, Pattern, ToolUse
from genai_serving.events import Delta
from genai_serving.text.formats import MARKERS, ToolFormat
from genai_serving.text.replies import ReplyShape
from genai_serving.text.schemas.sandbox import Sandbox

_ANY_TEXT = "/(?s:.*)/"
_MARKER = re.compile(f"({'|'.join(map(re.escape, MARKERS))})")


class Grammars:
    def __init__(
        self, tokenizer: TokenizersBackend, vocab_size: int, end_tokens: frozenset[int], max_seconds: float
    ) -> None:
        self._tokenizer, self._vocab_size, self._end_tokens = tokenizer, vocab_size, end_tokens
        self._sandbox = sandbox = Sandbox(max_seconds)
        self._fitted = lru_cache(maxsize=32)(lambda constraints: sandbox.fit(json.loads(constraints)))
        self._added = tokenizer.get_added_vocab()
        self._compiled = lru_cache(maxsize=32)(self._compile)

    @cached_property
    def vocabulary(self) -> LLTokenizer:
        """It takes up to a second to build, so start-up does not wait for it."""
        size = max(self._vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, size, sorted(self._end_tokens))

    def matcher(self, constraint: Constraint | None, shape: ReplyShape) -> LLMatcher:
        """Shared between requests: copy it before use."""
        rules: list[str] = []
        use = shape.tool_use
        given = [] if constraint is None else [_portable(constraint)]
        expressions = self._fitted(
            json.dumps(given + [tool.parameters for tool in (use.tools if use else ())])
        )
        answers = expressions[: len(given)]
        if use:
            calls = self._calls(shape, expressions[len(given) :], rules)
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
        return self._compiled("\n".join([f"start: {start}", *rules]))

    def check(self, answer: Delta, constraint: Constraint | None, use: ToolUse | None) -> None:
        """A grammar leaves out what it cannot express, and a stop string can end an answer anywhere."""
        schemas = {tool.name: tool.parameters for tool in (use.tools if use else ())}
        for call in answer.calls:
            if fault := self._sandbox.fault_in(call.text, schemas[call.name]):
                raise UnfitAnswerError(f"the model's call of {call.name}", fault, answer.stop_reason)
        if answer.calls:
            return
        if use and use.required:
            raise UnfitAnswerError("the model's answer", "it has no call", answer.stop_reason)
        if constraint is not None and (fault := self._sandbox.fault_in(answer.text, _portable(constraint))):
            raise UnfitAnswerError("the model's answer", fault, answer.stop_reason)

    def _calls(self, shape: ReplyShape, arguments: list[str], rules: list[str]) -> str:
        form, use = shape.tool_format, shape.tool_use
        assert use
        each = (
            f"{self._literal(form.head_of(tool.name))} {expression}"
            for tool, expression in zip(use.tools, arguments, strict=True)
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

    def _compile(self, lark: str) -> LLMatcher:
        grammar, limits = LLMatcher.grammar_from_lark(lark), LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self.vocabulary, grammar, log_level=0, limits=limits)
        if matcher.is_error():
            raise FormatError(matcher.get_error())
        return matcher


def _portable(constraint: Constraint) -> Json | str:
    """A schema, or an expression in Lark."""
    if isinstance(constraint, Pattern):
        return f"/{llguidance.regex_to_lark(constraint.regex, '')}/"
    if isinstance(constraint, list):
        return f"({' | '.join(json.dumps(choice, ensure_ascii=False) for choice in constraint)})"
    return constraint
