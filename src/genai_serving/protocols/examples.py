"""A first request, to paste into a shell."""

import json
import shlex
from typing import Any
from urllib.parse import quote

from genai_serving.service.registry import Service

_TEXT = "What is the capital of France?"
_INPUTS: dict[str | None, Any] = {
    "fill-mask": "The capital of France is [MASK].",
    "question-answering": {"question": _TEXT, "context": "Paris is the capital of France."},
    "zero-shot-classification": {"inputs": _TEXT, "candidate_labels": ["geography", "cooking"]},
    "image-classification": "<an image in base64>",
    "automatic-speech-recognition": "<a recording in base64>",
}


def example(service: Service, url: str) -> str:
    model = next(iter(service.models.values()), None)
    if not model:  # a graph of the user's own steps
        path, body = "/", dict[str, Any]()
    elif model.backend.can("generate"):
        path = "/v1/chat/completions"
        body = {
            "model": model.name,
            "messages": [{"role": "user", "content": _TEXT}],
            "max_completion_tokens": 50,
        }
    else:
        path, body = (
            f"/v2/models/{quote(model.name)}/infer",
            {"inputs": [_INPUTS.get(model.backend.task, _TEXT)]},
        )
    key = ' -H "Authorization: Bearer $API_KEY"' if service.policy.api_key else ""
    return shlex.join(["curl", url + path, "-d", json.dumps(body)]) + key
