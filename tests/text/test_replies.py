import json

import pytest

from genai_serving.core.requests import Tool, ToolUse
from genai_serving.events import Delta
from genai_serving.text.formats import thought_format, tool_format
from genai_serving.text.replies import ReplyParser, ReplyShape

USE = ToolUse((Tool("add", {}), Tool("add_up", {})))
TRICKY = {"a": 'x}"\\', "b": {"c": ["</tool_call>"]}}
A, B = f'{{"name": "add", "arguments": {json.dumps(TRICKY)}}}', '{"name":"add_up","parameters":{}}'
BOTH = [("add", TRICKY), ("add_up", {})]


def parse(pieces, parser="hermes", use=USE, thinking=False):
    shape = ReplyShape(tool_format("", parser), use, thought_format("", "qwen3"), thinking)
    reader = ReplyParser(shape)
    whole = Delta(0, [piece for text in pieces for piece in reader.push(text)] + reader.push("", last=True))
    return whole.thought, whole.text, [(call.name, call.text) for call in whole.calls]


@pytest.mark.parametrize(
    ("parser", "said", "text"),
    [
        ("hermes", f"Sure.\n<tool_call>\n{A}\n</tool_call>\n<tool_call>\n{B}\n</tool_call>\n", "Sure."),
        ("hermes", f"<tool_call>[{A}, {B}]</tool_call> Done.", "Done."),
        ("hermes", f'<tool_call>{A}</tool_call><tool_call>{{"arguments": "{{}}", "name": "add_up"}}', ""),
        ("llama3_json", f"{A}; {B}", ""),
        ("llama3_json", f"<|python_tag|>{A}\n{B}", ""),
        ("mistral", f"[TOOL_CALLS] [{A}, {B}]", ""),
        ("mistral", f"[TOOL_CALLS]add[ARGS]{json.dumps(TRICKY)}[TOOL_CALLS]add_up[CALL_ID]a1[ARGS]{{}}", ""),
        ("phi4_mini_json", f"functools[{A}, {B}]", ""),
        ("phi4_mini_json", f"<|tool_call|>[{A}, {B}]<|/tool_call|>", ""),
    ],
)
def test_each_format_whole_and_by_the_character(parser, said, text):
    for pieces in ([said], said):
        _, content, calls = parse(pieces, parser)
        assert (content, [(name, json.loads(arguments)) for name, arguments in calls]) == (text, BOTH)


@pytest.mark.parametrize(
    ("parser", "said"),
    [
        ("hermes", "Write <tool_call> and then {JSON}. <tool_"),
        ("hermes", '<tool_call>{"name": "other", "arguments": {}}</tool_call>'),
        ("llama3_json", '{"name": "add", "age": 3}'),
        ("phi4_mini_json", "import functools\n\n[1, 2] \n"),
    ],
)
def test_what_only_looks_like_a_call_stays_text(parser, said):
    assert parse(said, parser) == ("", said, [])


def test_arguments_stream_before_the_call_ends():
    reader = ReplyParser(ReplyShape(tool_format("", None), USE))
    (call,) = Delta(0, reader.push('<tool_call>{"name": "add", "arguments": {"a": "lo')).calls
    assert (call.name, call.text) == ("add", '{"a": "lo')


def test_thinking_is_kept_apart():
    assert parse("<think>\nHm.\n</think>\n\nYes <think>") == ("Hm.", "Yes <think>", [])
    assert parse(f"Hm.</think><tool_call>{B}", thinking=True) == ("Hm.", "", [("add_up", "{}")])
    assert parse("<think>Cut sho") == ("Cut sho", "", [])


def test_one_call_where_only_one_is_allowed():
    assert len(parse([f"<tool_call>[{A}, {B}]"], use=ToolUse(USE.tools, parallel=False))[2]) == 1
