"""`/v2/models/<name>/infer`, with MLRun's plain inputs or the protocol's BYTES tensor."""

import json
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from genai_serving.core import known_options
from genai_serving.core.batches import gather_inputs, map_inputs
from genai_serving.core.body import Body, OpenBody
from genai_serving.core.errors import validated
from genai_serving.core.fields import ValidText
from genai_serving.core.requests import Json, Request
from genai_serving.events import Completion, collect
from genai_serving.protocols.openai.messages import Messages
from genai_serving.protocols.v2 import text_generation
from genai_serving.protocols.v2.generate import GenerateParameters
from genai_serving.protocols.v2.search_options import SearchOptions
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model

TEXT_INPUT, TEXT_OUTPUT = "text_input", "text_output"
_UNSET = SearchOptions()


class Envelope(OpenBody):
    known = known_options.INFER

    id: ValidText | int | None = None
    # MLRun's router reads or adds these.
    model: str | None = None
    operation: str | None = None
    background_task_state: Any = None


class PromptInput(OpenBody):
    prompt: ValidText | None = None
    messages: Messages | None = None
    search_options: SearchOptions = _UNSET

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either prompt or messages")
        return self

    def request(self, defaults: SearchOptions, model: Model) -> Request:
        messages = [message.message() for message in self.messages or ()]
        return defaults.under(self.search_options).request(
            messages or [{"role": "user", "content": self.prompt}],
            # Reasoning models refuse a temperature, so a remote model gets none that was not asked for.
            greedy_by_default=not model.backend.relays,
        )


class PromptsBody(Envelope):
    inputs: list[
        Annotated[
            PromptInput,
            BeforeValidator(
                lambda x: {"prompt": x} if isinstance(x, str) else x, json_schema_input_type=str | PromptInput
            ),
        ]
    ]
    search_options: SearchOptions = _UNSET


class PipelineBody(Envelope):
    inputs: list[
        Annotated[
            Json,
            BeforeValidator(
                lambda x: x if isinstance(x, dict) else {"inputs": x}, json_schema_input_type=str | Json
            ),
        ]
    ]
    parameters: Json = {}


def _flat(data: Any) -> Any:
    return [leaf for each in data for leaf in _flat(each)] if isinstance(data, list) else [data]


class Tensor(Body):
    name: str
    datatype: Literal["BYTES"]
    shape: list[int]
    data: Annotated[list[ValidText], BeforeValidator(_flat)]
    # MLServer's clients say here that the bytes are text.
    parameters: dict[Literal["content_type"], Literal["str"]] = {}


class TensorBody(Envelope):
    inputs: Annotated[list[Tensor], Field(max_length=1)]
    parameters: Json = {}
    outputs: list[dict[Literal["name"], Literal["text_output"]]] = []


BODIES = PromptsBody, PipelineBody, TensorBody


async def predict(model: Model, data: Json, defaults: SearchOptions = _UNSET) -> list[Any]:
    """One output for each input, in order. If one input fails, the others are stopped."""
    match data.get("inputs"):
        case [{"datatype": _}, *_]:
            return [await _tensor(model, validated(TensorBody, data))]
    if model.backend.task:
        return await _pipeline(model, validated(PipelineBody, data))
    body = validated(PromptsBody, data)
    options = _UNSET.under(defaults).under(body.search_options)
    requests = map_inputs("inputs", lambda item: item.request(options, model), body.inputs)
    completions = await _complete("inputs", model, requests)
    return [
        {"prediction": done.text, "prompt": done.started.prompt}
        | ({"reasoning": thought} if (thought := done.choices[0].thought) else {})
        for done in completions
    ]


async def infer(model: Model, data: Json) -> Reply:
    """One output for each input."""
    started = datetime.now(UTC)
    return Reply(
        {
            "id": data.get("id", uuid.uuid4().hex),
            "model_name": model.name,
            "outputs": await predict(model, data),
            "timestamp": started.isoformat(sep=" ", timespec="microseconds"),
        }
    )


async def _complete(field: str, model: Model, requests: list[Request]) -> list[Completion]:
    return await gather_inputs(field, [collect(model.generate(request)) for request in requests])


async def _pipeline(model: Model, body: PipelineBody) -> list[Any]:
    inputs = [body.parameters | each for each in body.inputs]
    if model.backend.task == "text-generation":
        return await gather_inputs("inputs", [text_generation.generate(model, each) for each in inputs])
    return await model.run_pipeline(inputs)


async def _tensor(model: Model, body: TensorBody) -> Json:
    texts = body.inputs[0].data
    if model.backend.task in (None, "text-generation"):
        requests = list(map(validated(GenerateParameters, body.parameters).answering, texts))
        data = [done.text for done in await _complete("data", model, requests)]
    else:
        data = list(
            map(json.dumps, await model.run_pipeline([body.parameters | {"inputs": t} for t in texts]))
        )
    return {"name": TEXT_OUTPUT, "datatype": "BYTES", "shape": [len(data)], "data": data}
