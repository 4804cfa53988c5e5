"""A request for vectors from a model server: texts as `inputs`, and vectors as `outputs`."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from genai_serving.backends.base import Embeddings
from genai_serving.core.batches import gather_inputs
from genai_serving.core.errors import InvalidRequestError, ServingError
from genai_serving.core.requests import Json
from genai_serving.hosts.mlrun.runtime.errands.generation import outputs_in
from genai_serving.hosts.mlrun.runtime.passage import Live
from genai_serving.protocols.v2.infer import predict
from genai_serving.service.model import Model


class EmbeddingErrand:
    def __init__(self, inputs: list[Any], texts: list[str], truncate: int | None) -> None:
        self._texts, self._truncate = texts, truncate
        # A text that the steps leave alone keeps the token ids that it was given as.
        self._given = dict(zip(texts, inputs, strict=True))
        self._made = Embeddings(np.empty(0, np.float32), 0, normalised=False)

    @classmethod
    async def of(cls, model: Model, inputs: list[Any], truncate: int | None) -> Self:
        are_texts = isinstance(inputs[0], str)
        texts = (
            inputs if are_texts else await gather_inputs("input", list(map(model.backend.text_of, inputs)))
        )
        return cls(inputs, texts, truncate)

    def body(self) -> Json:
        return {"inputs": list(self._texts)}

    async def run(self, model: Model, body: Json, live: Live | None) -> list[Any]:
        texts = body.get("inputs")
        if body.get("parameters") or not (isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
            return await predict(model, body)
        if not texts:
            raise InvalidRequestError("inputs: the steps have left none")
        inputs: list[Any] = [self._given.get(text, text) for text in texts]
        self._made = await model.embed(inputs, self._truncate)
        return list(self._made.vectors.tolist())

    async def read(self, result: Any) -> AsyncGenerator[Embeddings, None]:
        yield replace(self._made, vectors=as_vectors(outputs_in(result), len(self._texts)))


def as_vectors(outputs: Any, count: int) -> NDArray[np.float32]:
    fault = ServingError(f"the graph should give a vector for each of the {count} inputs")
    try:
        vectors = np.array(outputs, np.float32)
    except (TypeError, ValueError):
        raise fault from None
    if vectors.ndim != 2 or len(vectors) != count:
        raise fault
    return vectors
