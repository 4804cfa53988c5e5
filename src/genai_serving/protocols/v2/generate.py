"""The protocol's `generate` extension: `text_input` and `parameters` to `text_output`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self

from pydantic import AliasChoices, Field, PositiveInt, model_validator

from genai_serving.core.body import OpenBody
from genai_serving.core.errors import validated
from genai_serving.core.fields import ValidText
from genai_serving.core.requests import Chat, Json, Request
from genai_serving.events import Delta, collect
from genai_serving.protocols.openai.options import SamplingOptions
from genai_serving.protocols.wire import Reply, Stream, stream
from genai_serving.service.model import Model


class GenerateParameters(SamplingOptions):
    max_tokens: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("max_tokens", "max_new_tokens")
    )
    # The route decides; Triton's clients say it here as well.
    stream: bool = False
    do_sample: bool = True

    @model_validator(mode="after")
    def _greedy_unless_sampling(self) -> Self:
        if not self.do_sample:
            self.temperature = 0
        return self

    def answering(self, text: str) -> Request:
        return self.request(Chat([{"role": "user", "content": text}]))


class GenerateBody(GenerateParameters, OpenBody):
    text_input: ValidText
    id: ValidText | None = None
    parameters: GenerateParameters | None = None

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: Any) -> Any:
        """The extension allows parameters both in `parameters` and beside it."""
        nested = data.get("parameters") or {}
        return (
            {k: v for k, v in data.items() if k != "parameters"} | nested
            if isinstance(nested, dict)
            else data
        )

    def head(self, model: Model) -> Json:
        return {"model_name": model.name} | ({"id": self.id} if self.id else {})


async def generate(model: Model, data: Json) -> Reply:
    """The answer to a text."""
    body = validated(GenerateBody, data)
    done = await collect(model.generate(body.answering(body.text_input)))
    return Reply(body.head(model) | {"text_output": done.text})


async def generate_stream(model: Model, data: Json) -> Stream:
    """The answer to a text, in pieces."""
    body = validated(GenerateBody, data)

    async def pieces() -> AsyncGenerator[Json, None]:
        async with aclosing(model.generate(body.answering(body.text_input))) as events:
            async for event in events:
                if isinstance(event, Delta) and (event.text or event.finish_reason):
                    yield body.head(model) | {"text_output": event.text}

    return await stream(pieces())
