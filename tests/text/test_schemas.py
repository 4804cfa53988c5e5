"""What the grammar of a schema allows, with Python's jsonschema as a second opinion."""

import datetime
import enum
import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import numpy as np
import pydantic
import pytest

from genai_serving.core.errors import FormatError
from genai_serving.text.schemas import fitting, string_formats, worker
from genai_serving.text.schemas.sandbox import Sandbox

Colour = enum.Enum("Colour", {"red": "red", "light_green": "light-green", "dotted": "a.b"})
SHAPES = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["circle", "square"]},
        "r": {"type": "integer"},
        "side": {"type": "integer"},
    },
    "additionalProperties": False,
}
CLOSERS = np.where(np.isin(np.arange(256), list(b'"]},')), 20, np.arange(256) < 127)


def grammar_of(schema):
    return fitting.byte_matcher(*worker.fit([schema]))


def allows(grammar, value):
    matcher = grammar.deep_copy()
    return matcher.consume_tokens(list(json.dumps(value).encode())) and matcher.is_accepting()


def random_answers(schema, count=25):
    grammar, rng = grammar_of(schema), random.Random(0)
    for _ in range(count):
        matcher, text = grammar.deep_copy(), bytearray()
        while not matcher.is_accepting():
            allowed = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            text += bytes(rng.choices(range(256), allowed[:256] * CLOSERS))
            matcher.consume_token(text[-1])
        yield text.decode()


@pytest.mark.parametrize(
    "kind",
    [
        *(pydantic.UUID4, bytes, pydantic.SecretStr, Path, pydantic.IPvAnyAddress, pydantic.IPvAnyInterface),
        *(set[Colour], set[Colour] | None, dict[Colour, bool], dict[uuid.UUID, bool], datetime.date),
        *(datetime.datetime, dict[datetime.date, bool]),
    ],
)
def test_pydantic_parses_whatever_the_grammar_allows(kind):
    model = pydantic.create_model("Model", value=kind, __config__={"extra": "forbid"})
    schema = model.model_json_schema()
    for text in random_answers(schema):
        assert worker.check(text, schema) is None
        model.model_validate_json(text)


@pytest.mark.parametrize("name", string_formats.STANDARD)
def test_a_formats_pattern_allows_only_that_format(name):
    schema = {"type": "string", "format": name}
    assert not [text for text in random_answers(schema) if worker.check(text, schema)]


def test_every_date_and_no_other():
    grammar = grammar_of({"type": "string", "format": "date"})
    for year in (1900, 2000, 2023, 2024):
        days = {f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)}
        real = {str(datetime.date(year, 1, 1) + datetime.timedelta(day)) for day in range(366)} & days
        assert {day for day in days if allows(grammar, day)} == real


@pytest.mark.parametrize(
    "condition",
    [
        {"oneOf": [{"required": ["r"]}, {"required": ["side"]}]},
        {"not": {"required": ["r", "side"]}},
        {"dependencies": {"r": ["kind"]}},
        {
            "if": {"properties": {"kind": {"const": "circle"}}},
            "then": {"required": ["r"]},
            "else": {"required": ["side"]},
        },
    ],
)
def test_a_condition_on_properties_is_enforced_exactly(condition):
    grammar, oracle = grammar_of(SHAPES | condition), jsonschema.Draft7Validator(SHAPES | condition)
    for kind in ({}, {"kind": "circle"}, {"kind": "square"}):
        for sizes in ({}, {"r": 1}, {"side": 1}, {"r": 1, "side": 1}):
            assert allows(grammar, kind | sizes) == oracle.is_valid(kind | sizes)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        # As zod writes a record, base64 and a duration.
        (
            {"propertyNames": {"type": "string"}, "additionalProperties": {"type": "number"}},
            {"a": 1},
            {"a": "b"},
        ),
        ({"format": "base64", "contentEncoding": "base64", "pattern": "^(?:[a-z]{4})*$"}, "abcd", "abc"),
        ({"format": "duration", "pattern": r"^P(?!.*W)(?=\d|T\d)(\d+D)?(T(?=[\d)])\d+H)?$"}, "P1DT2H", "P1Y"),
        # The keywords beside one that is left out still hold.
        ({"uniqueItems": True, "items": {"type": "string"}, "maxItems": 2}, ["a", "b"], ["a", "b", "c"]),
        ({"pattern": r"^(a)\1$", "maxLength": 2}, "aa", "aaa"),
        ({"patternProperties": {"a": {"type": "null"}, "b": {"type": "null"}}}, {"ab": None}, {"ab": 1}),
        # Slips, and drafts that are not declared or not spelt as they should be.
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "null"}], "$schema": "https://json-schema.org/draft-07/schema"}, [None, 1], [1]),
        (
            {"properties": {"a": {"type": "null", "required": True, "description": None}}},
            {"a": None},
            {"a": 1},
        ),
        ({"pattern": r"^[\w-.]+[[:digit:]]$"}, "a-1", "a-b"),
    ],
)
def test_a_schema_is_taken_and_as_much_of_it_enforced_as_can_be(schema, valid, invalid):
    grammar = grammar_of(schema)
    assert (allows(grammar, valid), allows(grammar, invalid)) == (True, False)
    assert worker.check(json.dumps(valid), schema) is None


def test_a_reference_to_a_file_is_not_opened(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "null"}')
    # Inside `contains`, only the validator would follow it.
    for schema in (
        {"$ref": (tmp_path / "other.json").as_uri()},
        {"contains": {"$ref": (tmp_path / "other.json").as_uri()}},
    ):
        with pytest.raises(FormatError, match=r"other\.json"):
            Sandbox(10).fit([schema])


def test_a_check_that_would_not_end_is_stopped_and_holds_up_no_other():
    twice = {f"d{n}": {"oneOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    endless = {"$ref": "#/$defs/d0", "$defs": twice | {"d60": {"type": "string"}}}
    sandbox = Sandbox(2)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(sandbox.fault_in, "1", endless)
        time.sleep(0.3)
        assert (sandbox.fault_in("1", {"type": "string"}), slow.done()) == ("it fails type at /", False)
        with pytest.raises(FormatError, match="too long to check: max_compile_seconds is 2"):
            slow.result()
    assert sandbox.fault_in("1", {"type": "integer"}) is None
