"""Each task on a real model. speech.ogg was made with espeak-ng."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image, ImageDraw

from genai_serving.backends.loading import load_backend
from genai_serving.core.concurrency import all_of
from genai_serving.core.errors import InvalidRequestError, ModelError
from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines.audio import decode_audio
from genai_serving.protocols.v2.infer import predict
from genai_serving.service.registry import Service
from tests.support.recordings import recorded

pytestmark = pytest.mark.anyio

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SPEECH = Path(__file__).with_name("speech.ogg")


def served(model, task, **settings):
    backend = load_backend(ModelSettings(model=model, task=task, **settings))

    async def infer(*inputs, **body):
        return await predict(Service().new_model("m", backend), {"inputs": list(inputs)} | body)

    infer.pipe = backend.pipe
    return infer


async def refusal(infer, given):
    with pytest.raises(InvalidRequestError) as error:
        await infer(given)
    return str(error.value)


def encoded(data):
    return base64.b64encode(data).decode()


async def test_text_classification():
    infer = served(SENTIMENT, "sentiment-analysis")
    texts = ["Wonderful!", "A dull, slow and pointless film.", "I loved it " * 3]
    for output, alone in zip(
        await infer(*texts),
        transformers.pipeline(model=SENTIMENT, task="text-classification")(texts),
        strict=True,
    ):
        assert output == {"label": alone["label"], "score": pytest.approx(alone["score"], abs=1e-5)}
    (every,) = await infer({"text": "Fine", "text_pair": "Good", "top_k": None})
    assert [each["label"] for each in every["results"]] == [every["label"], "NEGATIVE"]

    assert "602 tokens, and the model takes 512" in await refusal(infer, "word " * 600)
    assert await infer("word " * 600, parameters={"truncation": True})
    assert "trust_remote_code: not supported" in await refusal(
        infer, {"text": "a", "trust_remote_code": True}
    )


async def test_concurrent_requests_share_a_batch_and_a_bad_one_fails_alone():
    infer, sizes = served(SENTIMENT, "text-classification"), []

    def watch(model, args, kwargs):
        sizes.append(len(kwargs["input_ids"]))
        assert infer.pipe.tokenizer.vocab["poison"] not in kwargs["input_ids"]

    infer.pipe.model.register_forward_pre_hook(watch, with_kwargs=True)

    async def label(text):
        try:
            return (await infer(text))[0]["label"]
        except AssertionError:
            return None

    assert await all_of(map(label, ["good", "bad"] * 4 + ["poison"])) == ["POSITIVE", "NEGATIVE"] * 4 + [None]
    assert max(sizes) >= 4


async def test_token_classification_keeps_every_entity():
    infer = served("dslim/bert-base-NER", "ner")
    found, nothing = await infer("Wolfgang lives in Berlin", "It rains")
    assert (found["word"], type(found["score"]), nothing) == ("Wolfgang", float, {"results": []})
    assert [each["entity"] for each in found["results"]] == ["B-PER", "B-LOC"]

    long = "It rains. " * 200 + "Angela Merkel left."
    assert "takes 512" in await refusal(infer, long)
    (late,) = await infer({"inputs": long, "aggregation_strategy": "first", "stride": 32})
    assert late["word"] == "Angela Merkel"


async def test_zero_shot():
    infer = served("cross-encoder/nli-MiniLM2-L6-H768", "zero-shot-classification")
    outputs = await infer(
        "The striker scored twice.",
        {"sequences": "Simmer the onions."},
        parameters={"candidate_labels": "sport, cooking"},
    )
    assert [output["labels"][0] for output in outputs] == ["sport", "cooking"]
    assert "hypothesis_template" in await refusal(
        infer, {"inputs": "a", "candidate_labels": ["b"], "hypothesis_template": "{0.__class__}"}
    )


async def test_fill_mask():
    infer = served("distilbert/distilbert-base-uncased", "fill-mask")
    (one,) = await infer("Paris is the [MASK] of France.")
    assert (one["token_str"], len(one["results"])) == ("capital", 5)
    _, two = await infer("A [MASK].", "The [MASK] is [MASK].")
    assert [each["mask"] for each in two["results"]] == [0] * 5 + [1] * 5
    assert "[MASK]" in await refusal(infer, "Paris is the <mask> of France.")


async def test_feature_extraction_returns_no_padding():
    infer = served("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction")
    texts = ["Hi", "A somewhat longer sentence"]
    for text, output in zip(texts, await infer(*texts), strict=True):
        np.testing.assert_allclose(output, infer.pipe(text)[0], atol=1e-4)


async def test_question_answering_reads_past_one_window():
    infer = served("distilbert/distilbert-base-cased-distilled-squad", "question-answering")
    contexts = [
        filler + "My name is Merve and I live in İstanbul." for filler in ("", "Rain fell all day. " * 150)
    ]
    outputs = await infer(*({"question": "Where do I live?", "context": context} for context in contexts))
    for context, output in zip(contexts, outputs, strict=True):
        assert output["answer"] == context[output["start"] : output["end"]] == "İstanbul"


async def test_translation_and_summarisation():
    translate = served("google-t5/t5-small", "translation_en_to_de")
    outputs = await translate("How old are you?", "The house is wonderful and very large.")
    assert outputs[0] == {"translation_text": "Wie alt sind Sie?"}
    assert outputs[1]["translation_text"].startswith("Das Haus ist")
    assert "custom_generate: not supported" in await refusal(translate, {"text": "a", "custom_generate": "b"})

    article = "Paris is the capital and most populous city of France, with two million residents. " * 2
    (summary,) = await served("google-t5/t5-small", "summarization")(
        {"inputs": article, "max_length": 12, "min_length": 1}
    )
    assert "capital" in summary["summary_text"]
    with pytest.raises(ModelError, match="translation_en_to_fr"):
        served("google-t5/t5-small", "translation")


async def test_image_classification(tmp_path):
    infer, image = (
        served("google/vit-base-patch16-224", "image-classification", max_image_pixels=6000),
        Image.new("RGB", (90, 60), "white"),
    )
    ImageDraw.Draw(image).ellipse((20, 5, 70, 55), "orange")
    image.save(file := tmp_path / "ball.png")
    data = encoded(file.read_bytes())
    expected = [each["label"] for each in infer.pipe(image)]
    for output in await infer(
        data, f"data:image/png;base64,{data}", base64.encodebytes(file.read_bytes()).decode()
    ):
        assert [each["label"] for each in output["results"]] == expected
    image.resize((90, 90)).save(larger := io.BytesIO(), "PNG")
    assert "max_image_pixels is 6000" in await refusal(infer, encoded(larger.getvalue()))
    for place in (str(file), file.as_uri(), "http://127.0.0.1:1/ball.png"):
        assert "paths and URLs are not opened" in await refusal(infer, place)


async def test_speech_recognition():
    infer = served("openai/whisper-tiny", "automatic-speech-recognition", max_audio_seconds=60)
    samples, rate = decode_audio(SPEECH.read_bytes(), 16_000, 60), 16_000
    late = np.concatenate([samples, np.zeros(30 * rate), samples])
    short, long = await infer(
        encoded(SPEECH.read_bytes()),
        encoded(recorded(late, "wav", layout="stereo")),
        parameters={"generate_kwargs": {"num_beams": 1, "language": "en"}},
    )
    assert (short["text"].count("today"), long["text"].count("today")) == (1, 2)
    assert "max_audio_seconds is 60" in await refusal(infer, encoded(recorded(np.zeros(61 * rate), "flac")))
    assert "paths and URLs are not opened" in await refusal(infer, str(SPEECH))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": "fill-mask"}, "was not trained for fill-mask"),
        ({"task": "juggling"}, "task juggling is not supported"),
        ({"task": "ner", "precision": "int8"}, "precision: not supported"),
        ({"task": "ner", "model_class": "TFAutoModel"}, "drop the TF"),
    ],
)
def test_what_cannot_be_served_is_refused_at_load(settings, cause):
    with pytest.raises(ModelError, match=cause):
        load_backend(ModelSettings(model=SENTIMENT, **settings))
