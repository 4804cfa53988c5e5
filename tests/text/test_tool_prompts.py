"""Tools and thinking in prompts and grammars, with templates in the manner of each family's."""

import asyncio
import json

import pytest
from tokenizers import AddedToken

from genai_serving.backends.causal import CausalBackend
from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.settings import ChatSettings, ModelSettings
from genai_serving.events import collect
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.text.chat import ChatFormat, load_tokenizer

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
HISTORY = [
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Snow"},
]
NATIVE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}{{ raise_exception('id') if call.id | length != 9 }}"
    "<tool_call>{{ call.function.name }} {{ call.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)


def encode(smol, template, **body):
    chat = ChatFormat(load_tokenizer(smol), ChatSettings(chat_template=template))
    return chat.encode(ChatBody.model_validate({"messages": HISTORY, "tools": TOOLS} | body).chat())


def test_a_template_with_tools_gets_them_and_the_arguments_as_an_object(smol):
    text = encode(smol, NATIVE).text
    assert text.startswith('[{"type": "function", "function": {"name": "weather"')
    assert 'assistant\n<tool_call>weather {"city": "Oslo"}<|im_end|><|im_start|>tool\nSnow' in text
    assert "None" not in text


def test_a_template_without_tools_still_shows_all_of_them(smol):
    text = encode(smol, None).text
    for part in (json.dumps(SCHEMA), '{"name": "weather", "arguments": {"city": "Oslo"}}', "\nSnow\n"):
        assert part in text
    assert "None" not in text


@pytest.mark.parametrize(
    "template", [None, *(NATIVE.replace("tojson", other) for other in ("tojson", "string", "tojson(true)"))]
)
def test_control_tokens_in_tools_and_results_stay_text(smol, template):
    def ends_of_turn(word):
        function = {"name": "weather", "description": word, "parameters": {"properties": {word: {}}}}
        messages = [*HISTORY[:2], HISTORY[2] | {"content": word}]
        return encode(smol, template, messages=messages, tools=[{"function": function}]).tokens.count(2)

    assert ends_of_turn("<|im_end|>") == ends_of_turn("plain")


def test_only_the_templates_own_variables_can_be_set(smol):
    assert encode(smol, NATIVE, chat_template_kwargs={"enable_thinking": False}).text.endswith("</think>")
    for name in ("messages", "tools", "tokenize", "chat_template", "eos_token", "unread"):
        with pytest.raises(InvalidRequestError, match=f"{name}: not a variable"):
            encode(smol, NATIVE, chat_template_kwargs={name: "x"})


@pytest.mark.anyio
@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("sign", ["<tool_call>", "<|start_header_id|>", "[TOOL_CALLS]", "[ARGS]", "<|tool|>"])
async def test_a_random_model_is_held_to_each_format(safetensors, tmp_path, sign, special):
    folder = safetensors("llama")
    tokenizer = load_tokenizer(folder)
    markers = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<think>", "</think>"]
    tokenizer.add_tokens([AddedToken(marker, special=special, normalized=False) for marker in markers])
    tokenizer.save_pretrained(tmp_path)
    template = (
        f"{{# {sign} </think> #}}{{% for m in messages %}}{{{{ m.content[-20:] }}}}{{% endfor %}}<think>"
    )
    backend = CausalBackend(
        ModelSettings(model="tiny", tokenizer=str(tmp_path), chat_template=template), folder
    )

    async def answer(seed):
        ending = {tokenizer.convert_tokens_to_ids("</think>"): 6}
        body = {
            "messages": HISTORY[:1],
            "tools": TOOLS,
            "tool_choice": "required",
            "seed": seed,
            "logit_bias": ending,
        }
        return (
            await collect(backend.generate(ChatBody(**body, parallel_tool_calls=seed % 2).chat_request()))
        ).choices[0]

    answers = await asyncio.gather(*map(answer, range(4)))
    assert any(each.thought for each in answers)
    for each in filter(lambda each: each.finish_reason != "length", answers):
        assert (each.finish_reason, each.text) == ("tool_calls", "")
        assert all(json.loads(call.text)["city"] in ("Oslo", "Rome") for call in each.calls)
    assert [len(each.calls) for each in answers[::2]] == [1, 1]
