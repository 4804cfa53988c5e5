import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

REPEAT = [{"role": "user", "content": 'Repeat exactly: {"a": 1}'}]


class City(BaseModel):
    name: str = Field(max_length=12)
    size: Literal["small", "large"]


class Country(BaseModel):
    capital: City
    others: list[City] = Field(max_length=1)


def test_parse_with_a_nested_model(client, model):
    messages = [{"role": "user", "content": "Describe France in JSON."}]
    reply = client.chat.completions.parse(
        model=model, messages=messages, response_format=Country, temperature=0
    )
    assert isinstance(reply.choices[0].message.parsed.capital, City)


def test_formats_run_in_one_batch_beside_a_free_request(chat):
    requests = [
        {"response_format": {"type": "json_object"}, "messages": REPEAT},
        {"extra_body": {"structured_outputs": {"regex": r" \d{3}/é[a-c]+\."}}},
        {"extra_body": {"guided_choice": ['"Oui"', "Nein 🙂"]}},
        {},
    ]
    with ThreadPoolExecutor() as pool:
        as_json, matching, chosen, free = pool.map(
            lambda each: chat(**each).choices[0].message.content, requests
        )
    assert isinstance(json.loads(as_json), dict)
    assert re.fullmatch(r" \d{3}/é[a-c]+\.", matching)
    assert chosen in ('"Oui"', "Nein 🙂")
    assert free == "The capital of France is Paris."


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"guided_json": {"type": "array", "uniqueItems": "yes"}}, "not a valid schema: /uniqueItems"),
        ({"guided_json": {"type": "string", "pattern": "(a"}}, "not a valid schema: /pattern"),
        ({"guided_json": {"items": {"const": 1234567890123456789}}}, "give it as a string"),
        ({"guided_json": {"$ref": "http://127.0.0.1:1/schema"}}, "cannot be enforced"),
        ({"guided_regex": "(a"}, "cannot be enforced"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "only one of"),
        ({"guided_regex": "a", "ignore_eos": True}, "ignore_eos"),
        ({"response_format": {"type": "json_schema"}}, "go together"),
    ],
)
@pytest.mark.parametrize("model", ["onnx"])
def test_what_cannot_be_enforced_is_a_400(chat, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(extra_body=options, stream=True)


def test_a_large_integer_is_not_rounded(chat):
    reply = chat(extra_body={"guided_json": {"enum": [1234567890123456789]}})
    assert reply.choices[0].message.content == "1234567890123456789"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("schema", "said", "cause"),
    [
        ({"properties": {"größe": {"type": "integer"}}}, r'{"gr\u00f6\u00dfe": "big"}', "type at /größe"),
        ({"uniqueItems": True}, '["a", "a"]', "uniqueItems at /"),
        ({"oneOf": [{"minLength": 1}, {"maxLength": 2}]}, '"a"', "oneOf"),
        # A backtracking matcher with no limit would not finish.
        ({"pattern": r"^(?=(a|aa)+\1b)"}, f'"{"a" * 80}"', "at /"),
    ],
)
def test_what_the_grammar_lets_through_is_an_error(chat, script, schema, said, cause, stream):
    script(said)
    with pytest.raises(openai.APIError, match=f"does not fit the format.*{cause}") as failure:
        list(chat(extra_body={"guided_json": schema}, stream=stream, max_tokens=100))
    assert failure.value.code == "invalid_output"


@pytest.mark.parametrize(
    "options",
    [
        {"response_format": {"type": "json_object"}},
        {"extra_body": {"guided_regex": r"\{a\}"}},
        {"extra_body": {"guided_choice": ["{a}"]}},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"},
    ],
)
@pytest.mark.parametrize("model", ["onnx"])
def test_a_stop_string_cannot_pass_a_part_off_as_the_whole(chat, options):
    with pytest.raises(openai.InternalServerError, match="stops ended it early"):
        chat(REPEAT, stop="}", **options)
    assert chat(REPEAT, max_tokens=1, **options).choices[0].finish_reason == "length"
