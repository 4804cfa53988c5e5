"""The inputs and outputs of transformers' text-generation pipeline, on our engine."""

from typing import Annotated

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt

from genai_serving.core.errors import validated
from genai_serving.core.fields import (
    Stops,
    TopK,
    ValidText,
    only,
)
from genai_serving.core.requests import Chat, Json, PlainText, Request
from genai_serving.core.sampling import Sampling
from genai_serving.core.tasks import as_output
from genai_serving.events import collect
from genai_serving.protocols.openai.messages import Messages
from genai_serving.service.model import Model


class TextGenerationInput(Sampling):
    inputs: ValidText | Messages = Field(
        validation_alias=AliasChoices("text_inputs", "inputs", "prompt", "messages")
    )
    return_full_text: bool = True
    num_return_sequences: PositiveInt = 1
    max_new_tokens: PositiveInt | None = None
    min_new_tokens: NonNegativeInt = 0
    max_length: PositiveInt | None = None
    min_length: NonNegativeInt = 0
    do_sample: bool = False
    top_k: TopK = 50
    stop_sequence: Stops = Field([], validation_alias=AliasChoices("stop_sequence", "stop_strings"))
    num_beams: Annotated[int, only(1)] = 1
    # Nothing is padded here.
    pad_token_id: int | None = None

    def request(self) -> Request:
        return Request(
            PlainText(self.inputs)
            if isinstance(self.inputs, str)
            else Chat([m.message() for m in self.inputs]),
            self.sampling(greedy=not self.do_sample),
            n=self.num_return_sequences,
            max_tokens=self.max_new_tokens,
            min_tokens=self.min_new_tokens,
            max_length=None if self.max_new_tokens else self.max_length,
            min_length=self.min_length,
            stop=tuple(self.stop_sequence),
            include_stop=True,
        )

    def result(self, text: str) -> Json:
        if not self.return_full_text:
            return {"generated_text": text}
        if isinstance(self.inputs, str):
            return {"generated_text": self.inputs + text}
        return {
            "generated_text": [*(m.message() for m in self.inputs), {"role": "assistant", "content": text}]
        }


async def generate(model: Model, given: Json) -> Json:
    defaults = {
        k: v for k, v in model.backend.generation_defaults.items() if k in TextGenerationInput.model_fields
    }
    if "max_length" in given:
        defaults.pop("max_new_tokens", None)
    options = validated(TextGenerationInput, defaults | given)
    done = await collect(model.generate(options.request()))
    results = [options.result(choice.thought + choice.text) for choice in done.choices]
    return as_output(results) if len(results) > 1 else results[0]
