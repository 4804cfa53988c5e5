"""Reading a request's JSON, at a cost that the limits bound."""

import json
from typing import Any, NamedTuple

from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.requests import Json
from genai_serving.service.policy import Limits


class Parsed(NamedTuple):
    data: Json
    characters: int


def read_json(body: Any) -> Json:
    if isinstance(body, str):
        body = body.removeprefix("\ufeff")  # `json` drops a byte-order mark only from bytes
    try:
        data = json.loads(body) if isinstance(body, bytes | str) else body
    except RecursionError:
        raise InvalidRequestError("the body is nested far beyond max_depth") from None
    except ValueError as error:
        raise InvalidRequestError(f"the body is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InvalidRequestError("body: should be a JSON object")
    return data


def read_within(body: Any, limits: Limits) -> Parsed:
    """`body` is bytes, or JSON that the host's platform has decoded already."""
    if isinstance(body, bytes):
        # Parsing would build every value first, in up to 30 times the body's size.
        limits.check("max_values", sum(map(body.count, b",[{")), "commas and brackets")
    data = read_json(body)
    level: list[Any] = [data]
    depth = values = objects = messages = characters = 0
    while level:
        dicts = [each for each in level if isinstance(each, dict)]
        lists = [each for each in level if isinstance(each, list)]
        characters += sum(len(each) for each in level if isinstance(each, str))
        characters += sum(len(str(key)) for each in dicts for key in each)
        level = [value for each in (*map(dict.values, dicts), *lists) for value in each]
        limits.check("max_depth", depth := depth + bool(dicts or lists), "levels of nesting, at least")
        limits.check("max_objects", objects := objects + len(dicts), "JSON objects, at least")
        messages += sum("role" in each for each in dicts)
        limits.check("max_messages", messages, "messages, at least")
        limits.check("max_values", values := values + len(level), "JSON values, at least")
    limits.check_size(characters)
    for name in ("inputs", "input", "prompt"):
        if isinstance(given := data.get(name), list):
            limits.check(
                "max_inputs",
                sum(name == "inputs" or isinstance(each, str | list) for each in given),
                "inputs",
            )
    return Parsed(data, characters)
