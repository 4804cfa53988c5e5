"""An embedding model, with its requests batched by length."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from genai_serving.backends.base import Backend, Embeddings, Load
from genai_serving.backends.jobs import check_tokens
from genai_serving.backends.tokenizing import Tokenizing, is_long
from genai_serving.core.batches import map_inputs
from genai_serving.core.errors import InvalidRequestError, ModelError, TooLongError, validated
from genai_serving.core.requests import Chat, Json, PlainText, Prompt
from genai_serving.core.settings import ModelSettings
from genai_serving.events import Usage
from genai_serving.pipelines.batcher import Batcher, Item
from genai_serving.pipelines.encoder import Encoder
from genai_serving.pipelines.inputs import TextInput
from genai_serving.pipelines.loading import SETTINGS, device_for


class EmbeddingBackend(Backend):
    kind, task = "an embedding model", "embedding"

    def __init__(self, settings: ModelSettings, source: Path) -> None:
        settings.allow_only(SETTINGS | {"truncate_prompt_tokens"}, self.kind)
        self._encoder = Encoder(source, settings)
        self.context, self._truncate = self._encoder.context, settings.truncate_prompt_tokens
        if self._truncate == 0 or (self._truncate or 0) > self.context:
            raise ModelError(f"truncate_prompt_tokens: should be -1, or from 1 to {self.context}")
        self._tokenizing, on_cpu = Tokenizing(), device_for(settings) == "cpu"
        self._batcher = Batcher(
            self._prepare, self._run, settings.max_batch, is_large=_is_large, on_cpu=on_cpu
        )

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None) -> Embeddings:
        items = await self._batcher.submit("input", [(each, truncate or self._truncate) for each in inputs])
        vectors = np.stack([item.output for item in items])
        return Embeddings(vectors, sum(item.tokens for item in items), self._encoder.normalised)

    async def run_pipeline(self, inputs: list[Json]) -> tuple[list[Any], Usage]:
        given = map_inputs("inputs", self._text_and_limit, inputs)
        items = await self._batcher.submit("inputs", given)
        return [item.output.tolist() for item in items], Usage(sum(item.tokens for item in items))

    async def tokenize(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, Chat | list):
            raise InvalidRequestError(f"messages: not supported for {self.kind}")
        encode = partial(self._encoder.tokenizer.encode, add_special_tokens=prompt.add_special_tokens)
        return await self._tokenizing.run(lambda: list(encode(prompt.text)), prompt)

    async def detokenize(self, tokens: list[int]) -> str:
        check_tokens("tokens", tokens, len(self._encoder.tokenizer))
        return await self._tokenizing.run(lambda: str(self._encoder.tokenizer.decode(tokens)), tokens)

    async def text_of(self, tokens: list[int]) -> str:
        def decode() -> str:
            self._check_own(tokens)
            return str(self._encoder.tokenizer.decode(tokens, skip_special_tokens=True))

        return await self._tokenizing.run(decode, tokens)

    def load(self) -> Load:
        return Load(self._batcher.waiting)

    def _text_and_limit(self, given: Json) -> tuple[str, int | None]:
        text = validated(TextInput, given)
        if "truncation" not in text.model_fields_set:
            return text.inputs, self._truncate
        return text.inputs, (self._truncate or -1) if text.truncation else None

    def _prepare(self, given: tuple[str | list[int], int | None]) -> Item:
        (text, truncate), limit = given, self._encoder.context
        most = limit if truncate == -1 else truncate
        if isinstance(text, str):
            tokens = self._encoder.tokens(text, most)
        else:
            self._check_own(text)
            tokens = self._encoder.shortened(text, most)
        check_tokens("input", tokens, len(self._encoder.tokenizer))
        if not tokens:
            raise InvalidRequestError("the input is empty")
        if len(tokens) > limit:
            raise TooLongError(
                f"the input has {len(tokens)} tokens, and the model takes {limit}: "
                "split it, or set truncate_prompt_tokens to -1, in the request or as a setting of the model"
            )
        return Item(tokens, len(tokens), is_long=_is_large(given))

    def _check_own(self, tokens: list[int]) -> None:
        if not self._encoder.are_own(tokens):
            raise InvalidRequestError(
                "these token ids are not from this model's tokenizer: send text, or the ids that /tokenize "
                "gives. LangChain's OpenAIEmbeddings sends text if given check_embedding_ctx_length=False"
            )
        check_tokens("input", tokens, len(self._encoder.tokenizer))

    def _run(self, batch: list[Item]) -> list[Any]:
        return list(self._encoder.encode([item.payload for item in batch]))


def _is_large(given: tuple[str | list[int], int | None]) -> bool:
    return is_long(PlainText(given[0]) if isinstance(given[0], str) else given[0])
