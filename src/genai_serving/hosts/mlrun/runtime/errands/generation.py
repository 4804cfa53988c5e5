"""A request for text from a model server: `inputs` in, and `outputs` back."""

import copy
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict, replace
from typing import Annotated, Any, Self

from pydantic import AliasChoices, BeforeValidator, Field, NonNegativeInt, PositiveInt

from genai_serving.core.batches import gather_inputs
from genai_serving.core.body import OpenBody
from genai_serving.core.errors import InvalidRequestError, ServingError, validated
from genai_serving.core.fields import ValidText, only
from genai_serving.core.requests import Chat, Json, PlainText, Prompt, Request, ToolUse
from genai_serving.core.sampling import RANDOM_SEED, Sampling
from genai_serving.events import Completion, Delta, Event, Started, Usage
from genai_serving.hosts.mlrun.runtime import answers
from genai_serving.hosts.mlrun.runtime.passage import Live
from genai_serving.hosts.mlrun.runtime.stream_step import filtered
from genai_serving.protocols.openai.conversation import FunctionTool
from genai_serving.protocols.openai.messages import Messages, as_prompt_or_messages
from genai_serving.protocols.v2.infer import Envelope
from genai_serving.protocols.v2.search_options import SearchOptions
from genai_serving.service.model import Model


class StepOptions(SearchOptions):
    """Those that a step gives on `infer`, to either kind of model server. They override the client's."""

    max_new_tokens: PositiveInt | None = None
    min_new_tokens: NonNegativeInt = 0
    return_full_text: Annotated[bool, only(False)] = False

    def over(self, request: Request) -> Request:
        given = self.model_dump(exclude_unset=True)
        sampling = {name: given[name] for name in given.keys() & Sampling.model_fields.keys()}
        if self.random_seed != RANDOM_SEED:
            sampling["seed"] = self.random_seed
        if self.do_sample and request.sampling.greedy:
            sampling.setdefault("temperature", 1)
        limits = [limit for limit in (request.max_tokens, self.max_new_tokens) if limit is not None]
        return replace(
            request,
            sampling=request.sampling.sampling(greedy=given.get("do_sample") is False, **sampling),
            max_tokens=min(limits, default=None),
            min_tokens=max(request.min_tokens, self.min_new_tokens),
            max_length=self.max_length,
            min_length=self.min_length,
        )


class StepInput(StepOptions, OpenBody):
    prompt: ValidText | None = Field(None, validation_alias=AliasChoices("text_inputs", "inputs", "prompt"))
    messages: Messages | None = None
    tools: list[FunctionTool] = []
    chat_template_kwargs: Json = {}
    search_options: StepOptions = StepOptions()

    def options(self) -> StepOptions:
        return StepOptions(**self.model_dump(include=set(StepOptions.model_fields), exclude_unset=True))


class StepBody(Envelope):
    inputs: Annotated[
        list[Annotated[StepInput, BeforeValidator(lambda x: {"prompt": x} if isinstance(x, str) else x)]],
        Field(min_length=1),
    ]
    search_options: StepOptions = StepOptions()
    parameters: StepOptions = StepOptions()


class GenerationErrand:
    def __init__(self, request: Request, shown: Json, field: str) -> None:
        self._request, self._shown, self._field = request, shown, field
        self._done: list[Completion] = []

    @classmethod
    async def of(cls, model: Model, request: Request) -> Self:
        match prompt := request.prompt:
            case Chat():
                tools = [{"type": "function", "function": asdict(tool)} for tool in prompt.tools]
                optional = {"tools": tools, "chat_template_kwargs": prompt.template_variables}
                shown = as_prompt_or_messages(prompt.messages) | {k: v for k, v in optional.items() if v}
            case PlainText():
                shown = {"prompt": prompt.text}
            case _:
                shown = {"prompt": await model.backend.text_of(prompt)}
        return cls(request, shown, "generated_text" if model.backend.task else "prediction")

    def body(self) -> Json:
        return {"inputs": [copy.deepcopy(self._shown)]}

    async def run(self, model: Model, body: Json, live: Live | None) -> list[Json]:
        requests = self._requests(body)
        done = await gather_inputs("inputs", [_answer(model, request, live) for request in requests])
        self._done += done
        return [
            answers.output_of(choice, self._field)
            | ({} if model.backend.task else {"prompt": each.started.prompt})
            for each in done
            for choice in each.choices
        ]

    async def read(self, result: Any) -> AsyncGenerator[Event, None]:
        outputs = outputs_in(result)
        if not 0 < len(outputs) <= self._request.n:
            raise ServingError(f"the graph has given {len(outputs)} outputs, and n is {self._request.n}")
        yield self._started(outputs[0])
        originals = [choice for done in self._done[::-1] for choice in done.choices]
        for index, output in enumerate(outputs):
            original = originals[index] if index < len(originals) else Delta(index)
            yield replace(answers.revised(original, answers.pieces_of(output, self._field)), choice=index)
        yield sum((done.usage for done in self._done), Usage())

    def _started(self, output: Any) -> Started:
        """A step that takes the prompt out of an output hides it from `echo` and `prompt_token_ids` too."""
        for done in self._done[-1:]:
            is_shown = isinstance(output, dict) and output.get("prompt") == done.started.prompt
            if is_shown or self._field != "prediction":
                return done.started
        return Started(self._shown.get("prompt", ""), [])

    def _requests(self, body: Json) -> list[Request]:
        if body.get("inputs") == [self._shown] and body.keys() <= {"inputs", *Envelope.model_fields}:
            return [self._request]
        given = validated(StepBody, body)
        shared = StepOptions().under(given.parameters).under(given.search_options)
        return [
            shared.under(each.options()).under(each.search_options).over(self._asking(each))
            for each in given.inputs
        ]

    def _asking(self, given: StepInput) -> Request:
        if (given.prompt is None) == (given.messages is None):
            raise InvalidRequestError("inputs: give either prompt or messages")
        prompt = self._prompt(given)
        tools = prompt.tools if isinstance(prompt, Chat) else ()
        return replace(self._request, prompt=prompt, tool_use=self._tool_use(tools))

    def _prompt(self, given: StepInput) -> Prompt:
        original = self._request.prompt
        if given.prompt is not None and not isinstance(original, Chat):
            if given.prompt == self._shown["prompt"]:
                return original
            return PlainText(given.prompt, isinstance(original, PlainText) and original.add_special_tokens)
        return Chat(
            [each.message() for each in given.messages or ()] or [{"role": "user", "content": given.prompt}],
            tuple(tool.function.tool() for tool in given.tools),
            given.chat_template_kwargs,
            original.ending if isinstance(original, Chat) else "new turn",
        )

    def _tool_use(self, tools: tuple[Any, ...]) -> ToolUse | None:
        """The tools that steps have left or added, less those that the client's `tool_choice` rules out."""
        use, prompt = self._request.tool_use, self._request.prompt
        offered = {tool.name for tool in prompt.tools} if isinstance(prompt, Chat) else set()
        ruled_out = offered - {tool.name for tool in use.tools} if use else offered
        allowed = tuple(tool for tool in tools if tool.name not in ruled_out)
        if use and use.required and not allowed:
            raise InvalidRequestError("tool_choice asks for a call, but a step has removed the tools")
        return replace(use or ToolUse(()), tools=allowed) if allowed else None


def outputs_in(result: Any) -> list[Any]:
    if isinstance(result, dict) and isinstance(result.get("outputs"), list):
        result = result["outputs"]
    return result if isinstance(result, list) else [result]


async def _answer(model: Model, request: Request, live: Live | None) -> Completion:
    events, done = model.generate(request), Completion()
    if live and live.filters:
        events = filtered(live.filters, events, request.n)
    async with aclosing(events):
        async for event in events:
            done.add(event)
            if live:
                live.send(event)
    return done
