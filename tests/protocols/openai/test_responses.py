import json

import openai
import pytest
from pydantic import BaseModel, TypeAdapter

QUESTION = "What is the capital of France?"
CLOCK = {"type": "function", "name": "clock", "parameters": None, "strict": True}


def test_text_plain_and_streamed(client, model):
    plain = client.responses.create(model=model, input=QUESTION, temperature=0)
    openai.types.responses.Response.model_validate(plain.to_dict())
    assert (plain.output_text, plain.status, plain.usage.output_tokens) == (
        "The capital of France is Paris.",
        "completed",
        8,
    )

    parts = [{"role": "user", "content": [{"type": "input_text", "text": QUESTION}]}]
    events = list(
        client.responses.create(model=model, input=parts, temperature=0, max_output_tokens=2, stream=True)
    )
    for event in events:
        TypeAdapter(openai.types.responses.ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta")
        == "The capital"
    )
    assert events[-1].response.incomplete_details.reason == "max_output_tokens"


def test_a_call_and_its_result(client, model):
    history = [{"role": "user", "content": "What time is it?"}]
    options = {"model": model, "temperature": 0, "max_output_tokens": 40}
    with client.responses.stream(
        input=history, tools=[CLOCK], tool_choice={"type": "function", "name": "clock"}, **options
    ) as stream:
        assert "response.function_call_arguments.done" in [event.type for event in stream]
        (call,) = stream.get_final_response().output
    assert (call.name, json.loads(call.arguments)) == ("clock", {})
    history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "9:41"}]
    assert "9:41" in client.responses.create(input=history, **options).output_text


def test_parse(client):
    class Verdict(BaseModel):
        correct: bool

    assert isinstance(
        client.responses.parse(model="onnx", input=QUESTION, text_format=Verdict).output_parsed, Verdict
    )


def test_thinking_is_its_own_item_and_field(server, client, smol, script):
    server.load(smol, name="thinker", reasoning_parser="qwen3")
    script("<think>Hm.</think>\n\nParis")
    thought, _ = (reply := client.responses.create(model="thinker", input=QUESTION)).output
    assert (thought.content[0].text, reply.output_text) == ("Hm.", "Paris")
    assert 0 < reply.usage.output_tokens_details.reasoning_tokens < reply.usage.output_tokens
    message = (
        client.chat.completions.create(model="thinker", messages=[{"role": "user", "content": "?"}])
        .choices[0]
        .message
    )
    assert (message.reasoning, message.content) == ("Hm.", "Paris")
    del server._service.models["thinker"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: not supported"),
        ({"conversation": "conv_1"}, "conversation: not supported"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"tools": [{"type": "web_search"}]}, "tools.0.type"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "item_reference"),
    ],
)
def test_what_needs_state_is_refused_by_name(client, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(**{"model": "onnx", "input": QUESTION} | options)


def test_a_wish_to_store_is_accepted_and_the_reply_says_that_nothing_was(client):
    assert client.responses.create(model="onnx", input="Hi", max_output_tokens=1, store=True).store is False
