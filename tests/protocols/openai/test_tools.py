import json

import jsonschema
import pytest

SCHEMA = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "days": {"type": "integer", "minimum": 1, "maximum": 7}},
    "$defs": {"city": {"type": "string", "maxLength": 12}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, {"name": "clock"})]
TWO_CALLS = (
    'Checking.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
)


def test_two_calls_plain_and_streamed(chat, client, model, script):
    said = script(TWO_CALLS)
    options = {"tools": TOOLS, "max_tokens": 100}
    plain = chat(**options).choices[0]
    with client.chat.completions.stream(
        model=model,
        messages=[{"role": "user", "content": "?"}],
        extra_body={"return_token_ids": True},
        **options,
    ) as stream:
        chunks = [event.chunk.choices[0] for event in stream if event.type == "chunk"]
        streamed = stream.get_final_completion().choices[0]

    for choice in (plain, streamed):
        calls = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Checking.")
        assert [(c.function.name, c.function.arguments) for c in calls] == [
            ("weather", '{"city": "Oslo"}'),
            ("clock", "{}"),
        ]
        assert calls[0].id != calls[1].id
    indexes = [call.index for chunk in chunks for call in chunk.delta.tool_calls or []]
    assert (indexes[:2], indexes[-1]) == ([0, 0], 1)
    assert [token for chunk in chunks for token in chunk.token_ids] == said


@pytest.mark.parametrize("model", ["onnx"])
def test_choices_that_limit_calls(chat, script):
    script(TWO_CALLS)
    options = {"tools": TOOLS, "max_tokens": 100}
    assert len(chat(parallel_tool_calls=False, **options).choices[0].message.tool_calls) == 1
    assert not chat(tool_choice="none", **options).choices[0].message.tool_calls
    assert chat(tools=TOOLS, max_tokens=20).choices[0].finish_reason == "length"


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "weather"}},
        {
            "type": "allowed_tools",
            "allowed_tools": {
                "mode": "required",
                "tools": [{"type": "function", "function": {"name": "weather"}}],
            },
        },
    ],
)
def test_forced_calls_fit_the_schema(chat, choice):
    options = {"temperature": 2, "seed": 0, "n": 3, "max_tokens": 80, "parallel_tool_calls": False}
    for each in chat(tools=TOOLS, tool_choice=choice, **options).choices:
        (call,) = each.message.tool_calls
        assert (call.function.name, each.message.content) == ("weather", None)
        jsonschema.validate(json.loads(call.function.arguments), SCHEMA)


@pytest.mark.parametrize("model", ["onnx"])
def test_a_strict_tool_leaves_the_model_free_to_answer_in_words(chat):
    strict = [{"type": "function", "function": WEATHER | {"strict": True}}]
    assert (
        chat(tools=strict).choices[0].message.content
        == chat(tools=TOOLS[:1]).choices[0].message.content
        != ""
    )


def test_a_result_reaches_the_model(chat):
    question = {"role": "user", "content": "What time is it?"}
    called = (
        chat([question], tools=TOOLS[1:], tool_choice="required", parallel_tool_calls=False)
        .choices[0]
        .message
    )
    result = {
        "role": "tool",
        "tool_call_id": called.tool_calls[0].id,
        "content": [{"type": "text", "text": "9:41"}],
    }
    assert "9:41" in chat([question, called, result]).choices[0].message.content


@pytest.mark.parametrize("model", ["onnx"])
def test_the_older_function_fields(chat):
    choice = chat(functions=[{"name": "clock"}], function_call={"name": "clock"}).choices[0]
    assert (choice.finish_reason, choice.message.function_call.name) == ("function_call", "clock")
    history = [
        {"role": "user", "content": "Time?"},
        choice.message,
        {"role": "function", "name": "clock", "content": "9"},
    ]
    assert chat(history).choices[0].message.content


@pytest.mark.parametrize("model", ["onnx"])
def test_a_call_that_was_cut_short_can_be_sent_back(chat, client, script):
    said, question = script(TWO_CALLS), {"role": "user", "content": "?"}
    cut = [chat(tools=TOOLS, max_tokens=count).choices[0].message for count in range(17, 25)]
    arguments = {message.tool_calls[0].function.arguments for message in cut if message.tool_calls}
    assert {'{"city', '{"city": "Os'} <= arguments
    for message in cut:
        assert chat([question, message, question], tools=TOOLS, max_tokens=len(said)).choices

    first = client.responses.create(
        model="onnx", input="?", tools=[{"type": "function"} | WEATHER], max_output_tokens=22
    )
    assert (first.status, first.output[-1].type) == ("incomplete", "function_call")
    assert client.responses.create(
        model="onnx", input=[question, *first.output, question], max_output_tokens=1
    ).output
