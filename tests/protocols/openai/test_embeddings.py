import httpx
import numpy as np
import openai
import pytest
import transformers

from genai_serving.server import Server

TEXTS = ["A cat sat on the mat.", "Hi", "The committee met again. " * 30, "Ünïcode 東京"]


@pytest.fixture(params=["minilm", "remote-minilm"])
def embed(client, request):
    def vectors(given, **options):
        reply = client.embeddings.create(model=request.param, input=given, **options)
        return np.array([each.embedding for each in reply.data])

    return vectors


def test_a_batch_equals_the_normalised_mean_of_each_text_alone(embed):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(name),
        transformers.AutoModel.from_pretrained(name),
    )
    for text, vector in zip(TEXTS, embed(TEXTS), strict=True):
        mean = model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).detach().numpy()
        assert vector @ mean / np.linalg.norm(mean) == pytest.approx(1, abs=1e-4)


def test_every_form_of_input_and_encoding(embed, server):
    tokens = httpx.post(f"{server.url}/tokenize", json={"model": "minilm", "prompt": TEXTS[0]}).json()[
        "tokens"
    ]
    expected = embed(TEXTS[:1], encoding_format="float")
    for given in (TEXTS[0], tokens, [tokens]):
        np.testing.assert_allclose(embed(given), expected, atol=1e-6)
    shortened = expected[:, :64] / np.linalg.norm(expected[:, :64])
    np.testing.assert_allclose(embed(TEXTS[0], dimensions=64), shortened, atol=1e-6)


def test_a_long_input_is_cut_only_on_request(embed):
    with pytest.raises(openai.BadRequestError, match=r"input\.1: .*302 tokens.*256"):
        embed(["short", "word " * 300])
    np.testing.assert_allclose(
        embed("word " * 300, extra_body={"truncate_prompt_tokens": -1}), embed("word " * 254), atol=1e-6
    )


@pytest.mark.parametrize(
    ("given", "options"), [([], {}), ([[]], {}), ([101, 10**6, 102], {}), ("a", {"dimensions": 385})]
)
def test_bad_requests(embed, given, options):
    with pytest.raises(openai.BadRequestError):
        embed(given, **options)


def test_a_route_that_the_model_cannot_serve_is_a_501(client, chat):
    with pytest.raises(openai.InternalServerError, match="cannot make embeddings") as refusal:
        client.embeddings.create(model="onnx", input="a")
    assert refusal.value.status_code == 501
    with pytest.raises(openai.InternalServerError, match="it is an embedding model"):
        chat(model="minilm", stream=True)


# "A cat sat on the mat." as OpenAI's tokenizer might have it: within this model's range, and beyond.
@pytest.mark.parametrize("foreign", [[32, 8415, 7731, 389, 279, 5634, 13], [99_999]])
def test_another_tokenizers_ids_are_refused(embed, foreign):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed([foreign])


def test_ids_are_cut_as_their_text_is(embed, server):
    body = {"model": "minilm", "prompt": TEXTS[2]}
    tokens, cut = (
        httpx.post(f"{server.url}/tokenize", json=body).json()["tokens"],
        {"truncate_prompt_tokens": 9},
    )
    np.testing.assert_allclose(embed(tokens, extra_body=cut), embed(TEXTS[2], extra_body=cut), atol=1e-6)


def test_truncation_can_be_the_models_setting(embed):
    with Server("sentence-transformers/all-MiniLM-L6-v2", name="m", truncate_prompt_tokens=-1) as server:
        url, long = server.start(), "word " * 300
        vector = httpx.post(f"{url}/v1/embeddings", json={"input": long}).json()["data"][0]["embedding"]
        np.testing.assert_allclose([vector], embed("word " * 254), atol=1e-6)
        assert httpx.post(f"{url}/v2/models/m/infer", json={"inputs": [long]}).json()["outputs"] == [vector]
        whole = {"inputs": [long], "parameters": {"truncation": False}}
        assert httpx.post(f"{url}/v2/models/m/infer", json=whole).status_code == 400
