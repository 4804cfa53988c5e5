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
        ({"guided_json": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        (
            {"guided_json": {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}},
            "uniqueItems",
        ),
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
