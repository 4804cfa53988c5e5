"""Reading and rewriting the schemas within a schema."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_DATA = {"const", "enum", "default", "examples"}
_SCHEMAS_BY_NAME = {
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
}


def rewritten(schema: Any, rewrite: Callable[[Schema], Schema], skipped: frozenset[str] = frozenset()) -> Any:
    """Innermost first. It enters unknown keywords too, since a `$ref` can point anywhere."""
    if isinstance(schema, list):
        return [rewritten(each, rewrite, skipped) for each in schema]
    if not isinstance(schema, dict):
        return schema

    def inner(keyword: str, value: Any) -> Any:
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            return {name: rewritten(each, rewrite, skipped) for name, each in value.items()}
        return value if keyword in _DATA or keyword in skipped else rewritten(value, rewrite, skipped)

    return rewrite({keyword: inner(keyword, value) for keyword, value in schema.items()})


def with_known_draft(schema: Schema) -> Schema:
    """People spell a draft's URL in many ways, and a library tries to retrieve one that it does not know."""
    rest = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    if not (draft := re.search(r"draft(-0[467]|/2019-09|/2020-12)/", str(schema.get("$schema")))):
        return rest
    return {
        "$schema": f"{'http' if draft[1].startswith('-') else 'https'}://json-schema.org/{draft[0]}schema"
    } | rest


def resolved(schema: Any, root: Schema) -> Schema:
    """With the keywords of what its `$ref` names, if that is a path of names in the same document."""
    if not isinstance(schema, dict):
        return {}
    if not str(reference := schema.get("$ref")).startswith("#/"):
        return schema
    target: Any = root
    for name in unquote(str(reference)).split("/")[1:]:
        target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    own = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
    return target | own if isinstance(target, dict) else schema


def listed_values(schema: Schema) -> list[Any]:
    """Empty unless the schema allows only a few values that it names."""
    if "const" in schema:
        return [schema["const"]]
    listed = schema.get("enum", [True, False] if schema.get("type") == "boolean" else [])
    return listed if isinstance(listed, list) else []


def with_all(schema: Schema, *conditions: Any) -> Schema:
    """They come last, which leaves the order of its properties as it was."""
    return schema | {"allOf": [*schema.get("allOf", []), *conditions]} if conditions else schema
