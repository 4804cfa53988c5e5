from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from tests.support.spy import record_steps

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]


def text(reply):
    return reply.choices[0].message.content


def joined(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_a_plain_reply(chat):
    reply = chat()
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert text(reply) == "The capital of France is Paris."
    assert reply.choices[0].finish_reason == "stop"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (37, 8, 45)


def test_a_stream_joins_to_the_plain_reply_and_ends_with_usage(chat):
    chunks = list(chat(stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert joined(chunks) == "The capital of France is Paris."
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 8)
    assert all(chunk.choices and not chunk.usage for chunk in chat(stream=True))


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("of Fr", "The capital "),
        (["zzz", "is"], "The capital of France "),
        (".x", "The capital of France is Paris."),
    ],
)
def test_stop_strings(chat, stop, expected):
    assert text(chat(stop=stop)) == joined(chat(stop=stop, stream=True)) == expected


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_a_reply_that_is_cut_says_so(chat, limit):
    reply = chat(**{limit: 2})
    assert (text(reply), reply.choices[0].finish_reason) == ("The capital", "length")


@pytest.mark.parametrize("option", [{"ignore_eos": True}, {"min_tokens": 30}])
def test_going_past_the_end_token(chat, option):
    assert chat(extra_body=option).usage.completion_tokens == 30


def test_temperature_one_samples_and_a_seed_repeats(chat):
    story = [{"role": "user", "content": "Tell me a story."}]
    first, again, other = (text(chat(story, temperature=1.0, seed=seed, max_tokens=12)) for seed in (1, 1, 2))
    assert first == again != other


def test_a_seed_of_minus_one_is_none(chat):
    story = [{"role": "user", "content": "Tell me a story."}]
    assert len({text(chat(story, temperature=2, seed=-1, max_tokens=8)) for _ in range(3)}) > 1


@pytest.mark.parametrize("model", ["onnx"])
def test_seeded_and_greedy_answers_do_not_depend_on_load(chat):
    def story(seed):
        messages = [{"role": "user", "content": "Tell me a story. " * (1 + seed % 3)}]
        return text(chat(messages, temperature=seed % 2, seed=seed, max_tokens=60))

    alone = list(map(story, range(8)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(story, range(8))) == alone


def test_other_forms_of_the_same_request(chat):
    parts = [{"role": "user", "content": [{"type": "text", "text": CAPITAL[0]["content"]}]}]
    assert text(chat(parts, stop=None, n=1, presence_penalty=0, tools=None)) == text(chat())


def test_a_reply_can_be_sent_back_and_its_kv_is_reused(chat):
    first = chat()
    second = chat(
        [*CAPITAL, first.choices[0].message.model_dump(), {"role": "user", "content": "And of Italy?"}]
    )
    assert "Rome" in text(second)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 0}, "n: Input should be greater"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools.0.type"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"web_search_options": {}}, "web_search_options: not supported"),
        ({"extra_body": {"enable_thinking": True}}, "enable_thinking: this model does not think"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logit_bias": {"99999": 1}}, "logit_bias has the token id 99999"),
        ({"extra_body": {"chat_template": "{{ 1 }}"}}, "chat_template: not supported"),
        ({"extra_body": {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}}, "not a variable"),
        ({"temperature": -1}, "temperature"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "only parts"),
        ({"messages": [{"role": "user", "content": "word " * 9000}]}, r"9031 tokens.*8192 tokens"),
    ],
)
def test_bad_requests_name_their_cause(chat, options, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(stream=stream, **options)


def test_models(client, chat, model):
    assert [model.id for model in client.models.list()][:2] == ["onnx", "torch"]
    assert client.models.retrieve(model).id == model
    with pytest.raises(openai.NotFoundError, match="no model 'other'; served here: onnx"):
        chat(model="other")


def test_characters_that_span_tokens_arrive_whole(chat, script):
    script(said := "Tokyo is 東京 🦩, END is not EN D")
    assert text(chat()) == joined(chat(stream=True)) == said
    assert joined(chat(stream=True, stop="END")) == "Tokyo is 東京 🦩, "


def test_n_choices_differ_and_read_the_prompt_once(chat, server, model):
    backend = server._service.model(model.replace("remote", "onnx")).backend
    steps = record_steps(backend.engine._runner)
    options = {"n": 3, "temperature": 1.5, "seed": 1, "max_tokens": 8}
    story = [{"role": "user", "content": f"{model}: " + "Tell me a story. " * 12}]
    reply = chat(story, **options)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert reply.usage.completion_tokens == 24
    assert sum(len(chunk.tokens) for step in steps for chunk in step) < 1.6 * reply.usage.prompt_tokens

    streamed = ["", "", ""]
    for chunk in chat(story, stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == [choice.message.content for choice in reply.choices]


def test_token_ids_are_those_that_were_sampled(chat, script, server, model):
    said = script("one two three")
    ids = {"return_token_ids": True}
    reply = chat(extra_body=ids)
    tokenized = httpx.post(f"{server.url}/tokenize", json={"model": "onnx", "messages": CAPITAL}).json()
    assert (reply.prompt_token_ids, reply.choices[0].token_ids) == (tokenized["tokens"], said)
    assert reply.choices[0].stop_reason is None

    first, *rest = chat(extra_body=ids, stream=True, stop=" two th")
    assert first.prompt_token_ids == tokenized["tokens"]
    assert [token for chunk in rest for token in chunk.choices[0].token_ids] == said[:3]
    assert (joined(rest), rest[-1].choices[0].stop_reason) == ("one", " two th")

    stopped = chat(extra_body={"stop_token_ids": [said[1]]})
    assert (text(stopped), stopped.choices[0].stop_reason) == ("one", said[1])


def test_logprobs_and_logit_bias(chat):
    scored = chat(logprobs=True, top_logprobs=3, max_tokens=3).choices[0].logprobs.content
    assert [each.token for each in scored] == ["The", " capital", " of"]
    assert all(len(each.top_logprobs) == 3 for each in scored)
    assert all(
        (each.logprob, each.bytes) == (each.top_logprobs[0].logprob, list(each.token.encode()))
        for each in scored
    )

    first = chat(max_tokens=1, extra_body={"return_token_ids": True}).choices[0].token_ids[0]
    assert text(chat(max_tokens=1, logit_bias={first: -100})) == scored[0].top_logprobs[1].token


def test_continuous_usage(chat):
    options = {"include_usage": True, "continuous_usage_stats": True}
    counts = [chunk.usage.completion_tokens for chunk in chat(stream=True, stream_options=options)]
    assert (counts[0], counts[-2:], counts) == (0, [8, 8], sorted(counts))


def test_continuing_the_last_message(chat):
    begun = [*CAPITAL, {"role": "assistant", "content": "The capital of France"}]
    assert text(chat(begun, extra_body={"continue_final_message": True})) == " is Paris."
