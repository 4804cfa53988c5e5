"""`/v1/chat/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Self

from pydantic import PositiveInt, model_validator

from genai_serving.core.errors import validated
from genai_serving.core.fields import only
from genai_serving.core.requests import Json, Request
from genai_serving.events import Call, Delta, Event, Logprob, Started, Usage, collect
from genai_serving.protocols.openai.conversation import Conversation
from genai_serving.protocols.openai.options import Alternatives, GenerationBody
from genai_serving.protocols.openai.rendering import Renderer, new_id, stream_to_done
from genai_serving.protocols.wire import Reply, Stream
from genai_serving.service.model import Model


class ChatBody(GenerationBody, Conversation):
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    modalities: Annotated[list[str], only(["text"])] = ["text"]
    verbosity: Annotated[str, only("medium")] = "medium"
    # A hint for speed, which cannot change the answer.
    prediction: Json = {}

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if self.max_completion_tokens:
            self.max_tokens = self.max_completion_tokens
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs: true")
        return self.check_limits()

    def chat_request(self) -> Request:
        logprobs = self.top_logprobs if self.logprobs else None
        return self.request(self.chat(), tool_use=self.tool_use(), logprobs=logprobs)


async def complete(model: Model, data: Json) -> Reply | Stream:
    """The next message of a chat."""
    body = validated(ChatBody, data).inherit(model.backend.sampling_defaults)
    events, renderer = model.generate(body.chat_request()), ChatRenderer(model, body)
    return (
        await stream_to_done(renderer.chunks(events)) if body.stream else Reply(await renderer.whole(events))
    )


class ChatRenderer(Renderer):
    _body: ChatBody

    def __init__(self, model: Model, body: ChatBody) -> None:
        super().__init__(
            model, body, "chatcmpl-", "chat.completion.chunk" if body.stream else "chat.completion"
        )

    async def whole(self, events: AsyncGenerator[Event, None]) -> Json:
        done = await collect(events)
        choices = []
        for delta in done.choices:
            empty = {"role": "assistant", "content": None if delta.calls else "", "refusal": None}
            choices.append(self._choice(delta, message=empty | self._message(delta)))
            await self.let_others_run(delta, done.started)
        return self.reply(choices, done.usage) | self._about_prompt(done.started)

    async def chunks(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Json, None]:
        prompt_tokens = made = 0
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Started):
                    prompt_tokens, about_prompt = len(event.tokens), self._about_prompt(event)
                    for index in range(self._body.n):
                        opening = self._choice(Delta(index), delta={"role": "assistant", "content": ""})
                        yield self.chunk([opening], Usage(prompt_tokens)) | ({} if index else about_prompt)
                elif isinstance(event, Delta):
                    made += len(event.tokens)
                    if self.is_news(event):
                        yield self.chunk(
                            [self._choice(event, delta=self._message(event))], Usage(prompt_tokens, made)
                        )
                elif self._body.stream_options.include_usage:
                    yield self.reply([], event)

    def _choice(self, delta: Delta, /, **content: Json) -> Json:
        scored = [
            self._logprob(each) | {"top_logprobs": list(map(self._logprob, each.top))}
            for each in delta.logprobs
        ]
        choice = self.choice(
            delta.choice, delta, {"content": scored, "refusal": None} if scored else None, **content
        )
        if self._body.functions and delta.finish_reason == "tool_calls":
            choice["finish_reason"] = "function_call"
        return choice

    def _message(self, delta: Delta) -> Json:
        message: Json = {"content": text} if (text := delta.text) else {}
        if thought := delta.thought:
            # vLLM has had both names, and each has its readers.
            message |= {"reasoning": thought, "reasoning_content": thought}
        if calls := list(map(self._call, delta.calls)):
            message |= (
                {"function_call": calls[0]["function"]} if self._body.functions else {"tool_calls": calls}
            )
        return message

    def _call(self, call: Call) -> Json:
        place = {"index": call.index} if self._body.stream else {}
        if not call.name:
            return place | {"function": {"arguments": call.text}}
        return place | {
            "id": new_id("call_"),
            "type": "function",
            "function": {"name": call.name, "arguments": call.text},
        }

    def _logprob(self, logprob: Logprob) -> Json:
        return {"token": self.token(logprob), "logprob": logprob.logprob, "bytes": list(logprob.spelling)}

    def _about_prompt(self, started: Started) -> Json:
        ids = {"prompt_token_ids": started.tokens} if self.with_ids else {}
        return ids | self.prompt_logprobs(started.logprobs)
