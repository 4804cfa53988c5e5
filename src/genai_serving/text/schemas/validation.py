"""Checking a finished answer against its schema."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import jsonschema_rs

from genai_serving.text.schemas.fitting import takes_pattern
from genai_serving.text.schemas.walk import Schema, rewritten, with_known_draft

# No `$ref` is retrieved, and a pattern that backtracks gives up soon.
_OPTIONS: dict[str, Any] = {
    "offline": True,
    "validate_formats": True,
    "pattern_options": jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000),
}
_OLDER_DRAFTS = (jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator)
# A grammar may lack these. Any other keyword is enforced by it, or has no effect.
_ONLY_CHECKED = re.compile(
    r"not|if|then|else|oneOf|uniqueItems|propertyNames|.*[cC]ontains|depend.*|unevaluated.*"
)


def fault_in(text: str, schema: Schema) -> str | None:
    validator = validator_of(schema)
    try:
        validator.validate(json.loads(text, parse_float=Decimal))
    except jsonschema_rs.ValidationError as error:
        return f"it fails {error.kind.name} at {_pointer(error)}"
    except (ValueError, RecursionError):
        return "it is not whole JSON"
    return None


def validator_of(schema: Schema) -> Any:
    """Raises ValueError if a keyword that only the check would enforce is malformed."""
    return _validator(json.dumps(schema))


@lru_cache(maxsize=32)
def _validator(text: str) -> Any:
    schema = rewritten(with_known_draft(json.loads(text)), _as_the_grammar_reads_it)
    while True:
        try:
            return jsonschema_rs.validator_for(schema, **_OPTIONS)
        except jsonschema_rs.ValidationError as fault:
            for draft in () if "$schema" in schema else _OLDER_DRAFTS:
                with suppress(jsonschema_rs.ValidationError):
                    return draft(schema, **_OPTIONS)
            if not _drop_slip(schema, fault.instance_path):
                raise ValueError(f"it is not a valid schema: {_pointer(fault)}: {fault.message}") from None


def _as_the_grammar_reads_it(schema: Schema) -> Schema:
    """Draft 7 alone asserts an encoding, and JavaScript's patterns lack classes such as `[[:alpha:]]`."""
    unchecked = {
        name for name in ("contentEncoding", "contentMediaType") if isinstance(schema.get(name), str)
    }
    if re.search(r"\[:[a-z]+:\]", pattern := str(schema.get("pattern"))) and takes_pattern(pattern):
        unchecked.add("pattern")
    return {keyword: value for keyword, value in schema.items() if keyword not in unchecked}


def _drop_slip(schema: Schema, path: list[str | int]) -> bool:
    """People write `"description": null` or `"required": true`, which need not stop a request."""
    while path and isinstance(path[-1], int):
        path = path[:-1]
    owner: Any = schema
    for step in path[:-1]:
        owner = owner[step]
    if not path or path[-1] not in owner or _ONLY_CHECKED.fullmatch(str(path[-1])):
        return False
    slip = owner.pop(path[-1])
    return path[-1] != "pattern" or not isinstance(slip, str) or takes_pattern(slip)


def _pointer(error: jsonschema_rs.ValidationError) -> str:
    return "/" + "/".join(map(str, error.instance_path))
