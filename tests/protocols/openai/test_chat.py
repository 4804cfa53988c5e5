from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def chat(client):
    def create(messages=CAPITAL, **options):
        defaults = {"model": "smol", "temperature": 0, "max_tokens": 30}
        return client.chat.completions.create(messages=messages, **defaults | options)

    return create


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


def test_seeded_and_greedy_answers_do_not_depend_on_load(chat):
    def story(seed):
        messages = [{"role": "user", "content": "Tell me a story. " * (1 + seed % 3)}]
        return text(chat(messages, temperature=seed % 2, seed=seed, max_tokens=60))

    alone = list(map(story, range(8)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(story, range(8))) == alone


def test_other_forms_of_the_same_request(chat, smol_repo):
    parts = [{"role": "user", "content": [{"type": "text", "text": CAPITAL[0]["content"]}]}]
    assert text(chat(parts, model=smol_repo, stop=None, n=1, presence_penalty=0, tools=None)) == text(chat())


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
        ({"reasoning_effort": "high"}, "reasoning_effort: not a variable"),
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


def test_models(client, chat):
    assert [model.id for model in client.models.list()] == ["smol"]
    with pytest.raises(openai.NotFoundError, match="no model 'other'; served here: smol"):
        chat(model="other")
