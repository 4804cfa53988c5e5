"""`/v1/embeddings`."""

import base64
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from genai_serving.core import known_options
from genai_serving.core.body import OpenBody
from genai_serving.core.errors import InvalidRequestError, validated
from genai_serving.core.fields import TextsOrTokens, TokenCount
from genai_serving.core.requests import Json
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model


class EmbeddingBody(OpenBody):
    known = known_options.EMBEDDING

    model: str | None = None
    input: TextsOrTokens
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None
    truncate_prompt_tokens: TokenCount | Literal[-1] | None = None
    user: str | None = None


async def create(model: Model, data: Json) -> Reply:
    """A vector for each input."""
    body = validated(EmbeddingBody, data)
    embeddings = await model.embed(body.input, body.truncate_prompt_tokens)
    vectors = embeddings.vectors[:, : body.dimensions]
    if body.dimensions and body.dimensions > vectors.shape[1]:
        raise InvalidRequestError(f"dimensions is {body.dimensions}, but this model has {vectors.shape[1]}")
    if body.dimensions and embeddings.normalised:
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return Reply(embeddings_reply(body.model or model.name, vectors, embeddings.tokens, body.encoding_format))


def embeddings_reply(model: str, vectors: NDArray[np.float32], tokens: int, encoding: str | None) -> Json:
    if encoding == "base64":
        encoded = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    else:
        encoded = vectors.tolist()
    return {
        "object": "list",
        "model": model,
        "data": [{"object": "embedding", "index": i, "embedding": each} for i, each in enumerate(encoded)],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
