"""`/v1/completions`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated, Self

from pydantic import NonNegativeInt, model_validator

from genai_serving.core.batches import gather_inputs, merge_inputs
from genai_serving.core.errors import validated
from genai_serving.core.fields import TextsOrTokens, only
from genai_serving.core.requests import Json, PlainText, Request
from genai_serving.events import Delta, Event, Logprob, Started, Usage, collect
from genai_serving.protocols.openai.options import Alternatives, GenerationBody
from genai_serving.protocols.openai.rendering import Renderer, stream_to_done
from genai_serving.protocols.wire import Reply, Stream
from genai_serving.service.model import Model

Events = AsyncGenerator[Event, None]


class CompletionBody(GenerationBody):
    prompt: TextsOrTokens
    max_tokens: NonNegativeInt | None = 16
    echo: bool = False
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True
    best_of: int | None = None
    suffix: Annotated[str, only("")] = ""

    @model_validator(mode="after")
    def _keeps_every_candidate(self) -> Self:
        if self.best_of not in (None, self.n):
            raise ValueError("best_of is supported only where it equals n")
        return self

    def requests(self) -> list[Request]:
        wanted = [k for k in (self.prompt_logprobs, self.logprobs if self.echo else None) if k is not None]
        prompts = [
            PlainText(each, self.add_special_tokens) if isinstance(each, str) else each
            for each in self.prompt
        ]
        return [
            self.request(each, logprobs=self.logprobs, prompt_logprobs=max(wanted, default=None))
            for each in prompts
        ]


async def complete(model: Model, data: Json) -> Reply | Stream:
    """The continuation of each prompt."""
    # Here null lifts the default limit, where elsewhere it means the default.
    body = validated(CompletionBody, data).inherit(model.backend.sampling_defaults)
    if data.get("max_tokens", 0) is None:
        body.max_tokens = None
    streams, renderer = list(map(model.generate, body.requests())), CompletionRenderer(model, body)
    return (
        await stream_to_done(renderer.chunks(streams))
        if body.stream
        else Reply(await renderer.whole(streams))
    )


class CompletionRenderer(Renderer):
    _body: CompletionBody

    def __init__(self, model: Model, body: CompletionBody) -> None:
        super().__init__(model, body, "cmpl-", "text_completion")
        self._started: dict[int, Started] = {}
        # For each choice that has begun, how many characters its tokens have spelt.
        self._offsets: dict[int, int] = {}

    async def whole(self, streams: list[Events]) -> Json:
        completions = await gather_inputs("prompt", list(map(collect, streams)))
        self._started = {number: done.started for number, done in enumerate(completions)}
        choices = []
        for number, done in enumerate(completions):
            for delta in done.choices:
                choices.append(self._choice(number, delta))
                await self.let_others_run(delta, done.started)
        return self.reply(choices, sum((done.usage for done in completions), Usage()))

    async def chunks(self, streams: list[Events]) -> AsyncGenerator[Json, None]:
        so_far = total = Usage()
        held: list[Json] = []
        async with aclosing(merge_inputs("prompt", streams)) as events:
            async for number, event in events:
                if isinstance(event, Started):
                    self._started[number], so_far = event, so_far + Usage(len(event.tokens))
                elif isinstance(event, Usage):
                    total += event
                else:
                    so_far += Usage(0, len(event.tokens))
                    if self.is_news(event):
                        held.append(self.chunk([self._choice(number, event)], so_far))
                # Until every prompt has proved valid, the status is not settled.
                while held and len(self._started) == len(streams):
                    yield held.pop(0)
        if self._body.stream_options.include_usage:
            yield self.reply([], total)

    def _choice(self, number: int, delta: Delta) -> Json:
        index, started = number * self._body.n + delta.choice, self._started[number]
        is_first = index not in self._offsets
        echoes = is_first and self._body.echo
        self._offsets.setdefault(index, 0 if echoes else len(started.prompt))
        logprobs = self._logprobs(index, started.logprobs if echoes else [], delta.logprobs)
        choice = self.choice(index, delta, logprobs, text=(started.prompt if echoes else "") + delta.text)
        if is_first:
            choice |= self.prompt_logprobs(started.logprobs)
            choice |= {"prompt_token_ids": started.tokens} if self.with_ids else {}
        return choice

    def _logprobs(self, index: int, echoed: Sequence[Logprob], sampled: list[Logprob]) -> Json | None:
        if (alternatives := self._body.logprobs) is None:
            return None
        scored = [*echoed, *sampled]
        *offsets, self._offsets[index] = accumulate(
            (len(each.text) for each in scored), initial=self._offsets[index]
        )
        unscored = [None] * bool(echoed)
        rest = scored[len(unscored) :]
        return {
            "tokens": list(map(self._name, scored)),
            "token_logprobs": [*unscored, *(each.logprob for each in rest)],
            "top_logprobs": [
                *unscored,
                *(
                    {self._name(other): other.logprob for other in (*each.top[:alternatives], each)}
                    for each in rest
                ),
            ],
            "text_offset": offsets,
        }

    def _name(self, logprob: Logprob) -> str:
        """Names are keys here, so parts of characters must not all become U+FFFD."""
        name = self.token(logprob)
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in logprob.spelling) if "\ufffd" in name else name
