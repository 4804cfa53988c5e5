import httpx
import openai
import pytest
import torch
import transformers

PROMPT = "The capital of France is"


@pytest.fixture
def complete(client, model):
    return lambda prompt=PROMPT, **options: client.completions.create(
        prompt=prompt, **{"model": model, "temperature": 0, "max_tokens": 1} | options
    )


def test_every_form_of_prompt(complete, server):
    def post(path, **body):
        return httpx.post(server.url + path, json={"model": "onnx", **body}).json()

    tokens = post("/tokenize", prompt=PROMPT)["tokens"]
    assert post("/detokenize", tokens=tokens)["prompt"] == PROMPT
    for prompt in (PROMPT, tokens, [PROMPT], [tokens]):
        assert complete(prompt).choices[0].text == " Paris"

    reply = complete([PROMPT, "One, two, three,"], n=2, echo=True, extra_body={"return_token_ids": True})
    openai.types.Completion.model_validate(reply.to_dict())
    assert [(each.index, each.text.split()[-1]) for each in reply.choices] == list(
        enumerate(["Paris", "Paris", "four", "four"])
    )
    assert (reply.choices[0].prompt_token_ids, len(reply.choices[0].token_ids)) == (tokens, 1)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (11, 4)


def test_a_stream_of_several_prompts(complete):
    options = {"prompt": [PROMPT, "One, two,"], "max_tokens": 4, "echo": True, "logprobs": 1}
    *chunks, last = complete(stream=True, stream_options={"include_usage": True}, **options)
    texts = [
        "".join(chunk.choices[0].text for chunk in chunks if chunk.choices[0].index == i) for i in (0, 1)
    ]
    assert texts == [choice.text for choice in complete(**options).choices]
    assert (last.choices, last.usage.completion_tokens) == ([], 8)


@pytest.mark.parametrize(("model", "tolerance"), [("torch", 1e-3), ("onnx", 0.15)])
def test_a_prompts_scores_are_those_of_transformers_even_when_it_is_cached(complete, smol, tolerance):
    prompt = " ".join(f"Item {number} costs {number * 7 % 10} coins." for number in range(70))
    tokens = transformers.AutoTokenizer.from_pretrained(smol)(prompt, return_tensors="pt").input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    expected = reference(tokens).logits[0, :-1].log_softmax(-1).gather(1, tokens[0, 1:, None])[:, 0]
    assert len(expected) > 512

    complete(prompt)
    choice = complete(prompt, echo=True, logprobs=2, max_tokens=0, extra_body={"prompt_logprobs": 0}).choices[
        0
    ]
    first, *scores = choice.logprobs.token_logprobs
    assert (choice.text, "".join(choice.logprobs.tokens), first) == (prompt, prompt, None)
    assert (torch.tensor(scores) - expected).abs().mean() < tolerance
    assert [prompt[at] for at in choice.logprobs.text_offset] == [
        token[0] for token in choice.logprobs.tokens
    ]
    assert choice.prompt_logprobs[5][str(int(tokens[0, 5]))]["logprob"] == scores[4]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": [PROMPT, "word " * 9000]}, "context is 8192"),
        ({"prompt": [1, 10**9]}, "token id 1000000000"),
        ({"prompt": [-1]}, "token id -1"),
        ({"prompt": ""}, "empty"),
        ({"suffix": "x"}, "suffix"),
        ({"best_of": 3}, "best_of"),
    ],
)
def test_bad_requests_name_their_cause(complete, options, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause):
        complete(stream=stream, **options)
