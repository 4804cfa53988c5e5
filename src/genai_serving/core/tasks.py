"""The Hugging Face tasks by name, and their outputs' shape, known without importing torch."""

import re

from genai_serving.core.errors import ModelError
from genai_serving.core.requests import Json

# What a task serves if no model is named.
DEFAULT_MODELS = {
    "text-generation": "openai-community/gpt2",
    "text-classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "token-classification": "dbmdz/bert-large-cased-finetuned-conll03-english",
    "zero-shot-classification": "facebook/bart-large-mnli",
    "fill-mask": "distilbert/distilroberta-base",
    "feature-extraction": "distilbert/distilbert-base-cased",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
    "summarization": "facebook/bart-large-cnn",
    "translation": "google-t5/t5-base",
    "text2text-generation": "google-t5/t5-base",
    "image-classification": "google/vit-base-patch16-224",
    "automatic-speech-recognition": "facebook/wav2vec2-base-960h",
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
}
_ALIASES = {
    "sentiment-analysis": "text-classification",
    "ner": "token-classification",
    "sentence-similarity": "embedding",
}


def canonical_task(name: str) -> str:
    task = re.sub(r"^translation_\w+_to_\w+$", "translation", _ALIASES.get(name, name))
    if task not in DEFAULT_MODELS:
        raise ModelError(f"task {name} is not supported; these are: {', '.join(DEFAULT_MODELS)}")
    return task


def as_output(results: list[Json]) -> Json:
    """The first result, which is all that the class in MLRun's hub returns, and beside it every one."""
    return (results[0] if results else {}) | {"results": results}
