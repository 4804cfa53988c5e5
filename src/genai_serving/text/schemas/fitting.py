"""From a JSON schema to the nearest one that llguidance can enforce."""

import json
from contextlib import suppress
from functools import cache, partial
from itertools import permutations
from typing import Any

import regex
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from genai_serving.text.schemas import string_formats
from genai_serving.text.schemas.conditions import with_conditions_spelt_out
from genai_serving.text.schemas.walk import (
    Schema,
    listed_values,
    resolved,
    rewritten,
    with_all,
    with_known_draft,
)

_STYLE = {
    # A model that is denied its usual layout writes worse JSON, and one with no limit can write only spaces.
    "whitespace_flexible": True,
    "whitespace_pattern": r"[\x20\x09]|\x0A[\x20\x09]{0,32}",
    # Otherwise a model that begins a \u escape can finish it only as a control character.
    "json_allow_general_unicode_escapes": True,
    # It leaves out a keyword that it lacks, and the finished answer is checked for that.
    "lenient": True,
}
# A lookaround or a word boundary. Escapes and classes are matched only so as to be stepped over.
_ASSERTION = regex.compile(
    r"(?P<assertion>\\[bB]|\(\?<?[=!](?P<inside>(?:(?&atom)|[^\\\[()]|\((?&inside)\))*+)\))"
    r"|(?P<atom>\\.|\[(?:\\.|[^\\\]])*+\])"
)
# Every order of every subset is listed: 326 arrays for five values.
_MOST_UNIQUE_VALUES = 5


def expression(schema: Schema) -> str:
    """In llguidance's Lark. It allows as few invalid answers as it can, and all but the oddest valid ones."""
    if any(map(_is_inexact, values := listed_values(schema))):  # llguidance would round them to 53 bits
        return f"({' | '.join(json.dumps(json.dumps(value)) for value in values)})"
    loose = rewritten(with_known_draft(schema), _loosened)
    with suppress(TypeError, AttributeError, ValueError, RecursionError):  # a keyword is malformed, or a loop
        # What is added inside a negation would widen what it forbids.
        tight = rewritten(loose, partial(_tightened, root=loose), frozenset(("not", "if")))
        if tight != loose and not compile_error(_as_lark(tight)):
            return _as_lark(tight)
    return _as_lark(loose)


def takes_pattern(pattern: str) -> bool:
    return not compile_error(_as_lark({"type": "string", "pattern": pattern}))


def compile_error(lark_expression: str) -> str:
    matcher = byte_matcher(lark_expression)
    matcher.compute_bitmask()
    return matcher.get_error()


def byte_matcher(lark_expression: str) -> LLMatcher:
    limits = LLParserLimits(verbose_errors=False)
    return LLMatcher(_bytes(), f"start: {lark_expression}", log_level=0, limits=limits)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


def _as_lark(schema: Schema) -> str:
    return f"%json {json.dumps(schema | {'x-guidance': _STYLE})}"


def _loosened(schema: Schema) -> Schema:
    """Without what llguidance refuses even when lenient."""
    if inexact := next(filter(_is_inexact, listed_values(schema)), None):
        raise ValueError(f"{inexact} is too large for an enum or const within a schema: give it as a string")
    if isinstance(schema.get("pattern"), str):
        schema = schema | {"pattern": _regular(schema["pattern"])}
    if isinstance(by_pattern := schema.get("patternProperties"), dict):
        overlap = compile_error(_as_lark({"patternProperties": dict.fromkeys(by_pattern, True)}))
        if overlap:
            either = "|".join(f"(?:{_regular(pattern)})" for pattern in by_pattern)
            schema = schema | {"patternProperties": {either: {"anyOf": list(by_pattern.values())}}}
    return schema


def _regular(pattern: str) -> str:
    """A pattern that llguidance takes, and that matches all that this one does."""
    if takes_pattern(pattern):
        return pattern
    plain = _ASSERTION.sub(lambda found: "(?:)" if found["assertion"] else found[0], pattern)
    return plain if takes_pattern(plain) else ""


def _tightened(schema: Schema, root: Schema) -> Schema:
    """With keywords that llguidance lacks said again in those that it has."""
    schema = _with_format_as_pattern(schema)
    if "propertyNames" in schema:
        schema = with_all(schema, *_key_conditions(resolved(schema["propertyNames"], root)))
    if schema.get("uniqueItems") is True and "prefixItems" not in schema:
        schema = with_all(schema, *_unique_conditions(resolved(schema.get("items"), root)))
    return with_conditions_spelt_out(schema, root)


def _with_format_as_pattern(schema: Schema) -> Schema:
    name, has_own = str(schema.get("format")), "pattern" in schema
    if not (
        pattern := string_formats.STANDARD.get(name)
        or (not has_own and string_formats.CONVENTIONAL.get(name))
    ):
        return schema
    rest, matching = {k: v for k, v in schema.items() if k != "format"}, {"pattern": f"^(?:{pattern})$"}
    return with_all(rest, matching) if has_own else rest | matching


def _key_conditions(names: Schema) -> list[Schema]:
    names = _with_format_as_pattern(names)
    if listed := listed_values(names):
        pattern = f"^(?:{'|'.join(regex.escape(str(name), literal_spaces=True) for name in listed)})$"
    elif names.get("format") == "uuid":
        pattern = f"^{string_formats.UUID}$"
    elif "pattern" in names:
        pattern = names["pattern"]
    elif names.keys() & {"minLength", "maxLength"}:
        pattern = rf"^[\s\S]{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$"
    else:
        return []
    most = {"maxProperties": len(listed)} if listed else {}
    return [{"patternProperties": {pattern: True}, "additionalProperties": False} | most]


def _unique_conditions(item: Schema) -> list[Schema]:
    if not (values := listed_values(item)):
        return []
    if len(values) > _MOST_UNIQUE_VALUES:
        return [{"maxItems": len(values)}]
    arrays = [list(each) for count in range(len(values) + 1) for each in permutations(values, count)]
    return [{"anyOf": [{"enum": arrays}, {"type": ["null", "boolean", "number", "string", "object"]}]}]


def _is_inexact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_inexact, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and (abs(value) >= 2**63 or float(value) != value)
