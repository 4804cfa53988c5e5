import json

import pytest

from genai_serving.text.chat import load_tokenizer
from genai_serving.text.formats import tool_format
from genai_serving.text.grammars import Grammars
from genai_serving.text.replies import ReplyShape

DATA = {"name": "你好 🦩", "parts": [1, {"a": None}]}


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (json.dumps(DATA), True),
        (json.dumps(DATA, indent=4, ensure_ascii=False), True),
        (json.dumps(DATA, separators=(",", ":")), True),
        ("{" + " " * 50, False),
        ("{" + "\n" * 50, False),
    ],
)
def test_json_may_take_any_usual_layout_but_not_endless_space(smol, text, allowed):
    tokenizer = load_tokenizer(smol)
    matcher = Grammars(tokenizer, 0, frozenset([2]), 10).matcher(
        {"type": "object"}, ReplyShape(tool_format("", None))
    )
    tokens = tokenizer.encode(text)
    assert (matcher.validate_tokens(tokens) == len(tokens)) == allowed
