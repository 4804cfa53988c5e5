"""`not`, `oneOf`, `if` and dependencies, as the choices that a grammar can make.

A grammar cannot negate. But most negations in real schemas say only that a property is absent, or has another
of its listed values, and those can be spelt out. The rest is left to the check.
"""

from typing import Any

from genai_serving.text.schemas.walk import Schema, listed_values, resolved, with_all

_TYPES = ("null", "boolean", "number", "string", "array", "object")
# Each condition multiplies the grammar's size by its number of alternatives.
_MOST_CONDITIONS, _MOST_BRANCHES = 5, 8


def with_conditions_spelt_out(schema: Schema, root: Schema) -> Schema:
    def negated(condition: Any) -> Any:
        return _negated(resolved(condition, root), schema, root)

    conditions = []
    if "not" in schema and schema["not"] is not False:
        conditions.append(negated(schema["not"]))
    if "if" in schema and (otherwise := negated(schema["if"])) is not None:
        branches = [schema["if"], schema.get("then", True)], [otherwise, schema.get("else", True)]
        conditions.append({"anyOf": [{"allOf": branch} for branch in branches]})
    for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
        for name, needed in dict(schema.get(keyword, {})).items():
            present = {"required": needed} if isinstance(needed, list) else needed
            conditions.append({"anyOf": [_without(name), present]})
    if 1 < len(options := schema.get("oneOf", ())) <= _MOST_BRANCHES:
        others = list(map(negated, options))
        if None not in others:
            alone = [[option, *others[:i], *others[i + 1 :]] for i, option in enumerate(options)]
            conditions.append({"anyOf": [{"allOf": each} for each in alone]})
    return with_all(schema, *[each for each in conditions if each is not None][:_MOST_CONDITIONS])


def _negated(condition: Schema, owner: Schema, root: Schema) -> Any:
    """A schema for the values of `owner` that fail `condition`. None if that cannot be said."""
    ways: list[Any] = []
    for keyword, value in condition.items():
        if keyword == "required":
            ways += map(_without, value)
        elif keyword in ("const", "enum") and (listed := listed_values(owner)):
            ways.append({"enum": [each for each in listed if each not in listed_values(condition)]})
        elif keyword == "type":
            excluded = {"number" if each == "integer" else each for each in _as_list(value)}
            ways.append({"type": [each for each in _TYPES if each not in excluded]})
        elif keyword == "properties":
            for name, inner in value.items():
                declared = resolved(owner.get("properties", {}).get(name), root)
                if (way := _negated(resolved(inner, root), declared, root)) is None:
                    return None
                ways.append({"type": "object", "required": [name], "properties": {name: way}})
        elif keyword in ("anyOf", "allOf"):
            parts = [_negated(resolved(each, root), owner, root) for each in value]
            if None in parts:
                return None
            ways.append({"allOf" if keyword == "anyOf" else "anyOf": parts})
        elif keyword == "not":
            ways.append(value)
        elif keyword not in ("title", "description", "$comment", "default", "examples"):
            return None
    return {"anyOf": ways} if ways else False


def _without(name: str) -> Schema:
    return {"type": "object", "properties": {name: False}}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
