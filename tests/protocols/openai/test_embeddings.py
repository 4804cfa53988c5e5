import httpx
import numpy as np
import openai
import pytest
import transformers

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
    with pytest.raises(openai.BadRequestError, match=r"302 tokens.*256"):
        embed(["short", "word " * 300])
    np.testing.assert_allclose(
        embed("word " * 300, extra_body={"truncate_prompt_tokens": -1}), embed("word " * 254), atol=1e-6
    )


@pytest.mark.parametrize(
    ("given", "options"), [([], {}), ([[]], {}), ([10**6], {}), ("a", {"dimensions": 385})]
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
