"""What the service can ask of a model. Each kind of model does some of it."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.core.errors import UnsupportedError
from genai_serving.core.requests import Json, Prompt, Request
from genai_serving.events import Event, Usage


@dataclass(frozen=True)
class Embeddings:
    vectors: NDArray[np.float32]
    tokens: int
    normalised: bool


@dataclass(frozen=True)
class Load:
    waiting: int = 0
    kv_share: float = 0


class Backend:
    kind = "a model"
    # The Hugging Face task, whose inputs and outputs `/infer` then has.
    task: str | None = None
    # A text-generation pipeline's own options.
    generation_defaults: Json = {}
    # For the options that an OpenAI request leaves unset.
    sampling_defaults: Json = {}
    # Whether OpenAI requests go to `relay` as they are.
    relays = False
    takes_media = False
    return_token_ids = False
    context: int | None = None

    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        """A bad request raises before the first event. Closing the generator stops the work."""
        raise self._cannot("generate text")

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None) -> Embeddings:
        """`truncate` is a number of tokens, or -1 for as many as fit."""
        raise self._cannot("make embeddings")

    async def run_pipeline(self, inputs: list[Json]) -> tuple[list[Any], Usage]:
        raise self._cannot("run a pipeline")

    def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        """Another server's reply, or each event of its stream."""
        raise self._cannot("relay requests")

    async def tokenize(self, prompt: Prompt) -> list[int]:
        raise self._cannot("tokenize")

    async def detokenize(self, tokens: list[int]) -> str:
        raise self._cannot("detokenize")

    async def text_of(self, tokens: list[int]) -> str:
        """What an input that was given as token ids says."""
        return await self.detokenize(tokens)

    def can(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Backend, method)

    def load(self) -> Load:
        return Load()

    def is_alive(self) -> bool:
        return True

    def wait_until_idle(self, seconds: float) -> None:
        """A request that was cancelled holds the model until its step ends."""

    def _cannot(self, verb: str) -> UnsupportedError:
        return UnsupportedError(f"this model cannot {verb}: it is {self.kind}")
