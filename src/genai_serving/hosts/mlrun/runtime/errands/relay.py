"""An OpenAI request to a `RemoteModel`: `prompt` or `messages` beside its options, and `answer` back."""

import base64
import copy
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import numpy as np

from genai_serving.backends.remote_events import deltas_in
from genai_serving.core import known_options
from genai_serving.core.concurrency import as_stream
from genai_serving.core.errors import InvalidRequestError, UpstreamError
from genai_serving.core.requests import Json
from genai_serving.events import Completion, Delta, Event, Started, Usage
from genai_serving.hosts.mlrun.runtime import answers
from genai_serving.hosts.mlrun.runtime.errands import remote_prompts
from genai_serving.hosts.mlrun.runtime.errands.embedding import as_vectors
from genai_serving.hosts.mlrun.runtime.errands.remote_prompts import COMPLETIONS, EMBEDDINGS, RESPONSES
from genai_serving.hosts.mlrun.runtime.passage import Live
from genai_serving.hosts.mlrun.runtime.place import Place
from genai_serving.hosts.mlrun.runtime.stream_step import filtered
from genai_serving.protocols import routes
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.openai.embeddings import embeddings_reply
from genai_serving.protocols.openai.relay import rendered
from genai_serving.protocols.wire import Stream
from genai_serving.service.model import Model

# The fields of a body that are for the model. The others only travel through the graph.
OPTIONS = {*ChatBody.field_names(), *known_options.GENERATION} - {"model", "messages", "user", "metadata"}
_FORM = ("stream", "stream_options")
_TEXT = ("prompt", "messages")


class RelayErrand:
    """`chat_of` is for `infer` with `stream`, whose body the steps get as the client wrote it."""

    def __init__(
        self,
        model: Model,
        place: Place,
        route: str,
        body: Json,
        *,
        is_tracked: bool,
        chat_of: Callable[[Json], Json] | None = None,
    ) -> None:
        self._model, self._place, self._route, self._body = model, place, route, body
        self._is_tracked, self._chat_of = is_tracked, chat_of
        self._form = {name: body[name] for name in _FORM if name in body}
        self._shown = {} if chat_of else remote_prompts.shown(route, body)
        self._done, self._held = Completion(), list[Json]()
        self.is_infer, self.streams = bool(chat_of), bool(body.get("stream"))
        self.has_text = route != EMBEDDINGS
        if place.is_guarded and not chat_of:
            self._check_readable()

    def body(self) -> Json:
        if self._chat_of:
            return self._body
        hidden = {*_FORM, *_TEXT, *remote_prompts.TEXT_FIELDS[self._route]}
        others = {name: value for name, value in self._body.items() if name not in hidden}
        return copy.deepcopy(others | self._shown | {"model": self._place.name})

    async def run(self, model: Model, body: Json, live: Live | None) -> Json:
        request = self._chat_of(body) | self._form if self._chat_of else self._request(body)
        if not self._place.is_last:
            self._check_one_answer(request)
        self._done, self._held = Completion(), []
        replies = self._replies(model, request)
        if live and live.filters:
            replies = rendered(
                model, self._route, request, self._noted(filtered(live.filters, _events(replies), 1))
            )
        async with aclosing(replies):
            async for reply in replies:
                if not (live and live.filters):
                    self._note(reply)
                (live.send if live else self._held.append)(reply)
        usage = self._done.usage.counts()
        if self._route == EMBEDDINGS:
            return {"answer": _vectors(reply), "usage": usage}
        return answers.output_of(self._answer, "answer") | {"usage": usage}

    async def read(self, result: Any) -> AsyncGenerator[Json, None]:
        replies = self._held
        if self._route == EMBEDDINGS:
            vectors = result.get("answer") if isinstance(result, dict) else result
            if not replies or vectors != _vectors(replies[0]):
                changed = as_vectors(vectors, len(remote_prompts.texts_of(EMBEDDINGS, self._body)))
                form, tokens = self._body.get("encoding_format"), self._done.usage.prompt_tokens
                replies = [embeddings_reply(self._model.name, changed, tokens, form)]
        elif (
            answer := answers.revised(self._answer, answers.pieces_of(result, "answer"))
        ) is not self._answer:
            events: AsyncGenerator[Any, None] = as_stream(Started("", []), answer, self._done.usage)
            replies = [
                each async for each in rendered(self._model, self._route, self._body | self._form, events)
            ]
        for reply in replies:
            yield reply

    @property
    def _answer(self) -> Delta:
        self._done.choices = self._done.choices or [Delta(0)]
        return self._done.choices[0]

    def _check_readable(self) -> None:
        """Steps must not be shown one text while the model reads another."""
        own = remote_prompts.TEXT_FIELDS[self._route]
        if unseen := [name for name in _TEXT if name in self._body and name not in own]:
            raise InvalidRequestError(f"{unseen[0]}: not supported on /v1{self._route} behind steps")
        texts = remote_prompts.texts_of(self._route, self._body)
        if self._route in (COMPLETIONS, EMBEDDINGS) and any(isinstance(text, list) for text in texts):
            raise InvalidRequestError(
                f"{own[0]}: send text, since this function's steps cannot read a remote model's token ids"
            )

    def _check_one_answer(self, request: Json) -> None:
        why = "not supported where a step reads the remote model's one answer"
        if request.get("n") not in (None, 1):
            raise InvalidRequestError(f"n: {why}")
        if request.get("background"):
            raise InvalidRequestError(f"background: {why}")
        if self._route == COMPLETIONS and len(remote_prompts.texts_of(COMPLETIONS, request)) > 1:
            raise InvalidRequestError(f"prompt: a list is {why}")

    def _request(self, body: Json) -> Json:
        if not self._place.is_guarded:
            return self._body
        own = remote_prompts.TEXT_FIELDS[self._route]
        if {name: body[name] for name in _TEXT if name in body} == self._shown:
            text = {name: self._body[name] for name in own if name in self._body}
        else:
            text = remote_prompts.asked(self._route, body, self._body)
        kept = (self._body.keys() | OPTIONS) - {*_FORM, *_TEXT, *own}
        return {name: value for name, value in body.items() if name in kept} | text | self._form

    async def _replies(self, model: Model, request: Json) -> AsyncGenerator[Json, None]:
        # Tracking needs the token counts, which these streams give only when asked.
        counts = self._is_tracked and request.get("stream") and self._route != RESPONSES
        unasked = counts and not request.get("stream_options")
        request = request | {"stream_options": {"include_usage": True}} if unasked else request
        async with aclosing(replies_of(model, self._route, request)) as replies:
            async for reply in replies:
                has_failed = (
                    reply.get("type") in ("response.failed", "error") or reply.get("status") == "failed"
                )
                if has_failed and not self._place.is_last:  # steps would take a part for the whole answer
                    raise UpstreamError("the remote model's response has failed")
                self._done.usage = Usage.of(reply) or self._done.usage
                if not unasked or reply.get("choices"):
                    yield reply

    def _note(self, reply: Json) -> None:
        for delta in deltas_in(reply):
            if delta.choice == 0:
                delta.finish_reason = delta.finish_reason or self._answer.finish_reason
                self._done.add(delta)

    async def _noted(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Delta):
                    self._done.add(event)
                yield event


async def replies_of(model: Model, route: str, body: Json) -> AsyncGenerator[Json, None]:
    """A route's reply, or its stream's events, from a remote model or from one in this process."""
    if model.relays:
        replies = model.relay(route, body)
    elif isinstance(reply := await routes.post(model, routes.find("POST", f"/v1{route}")[0], body), Stream):
        replies = reply.events()
    else:
        replies = as_stream(reply.body)
    async with aclosing(replies):
        async for each in replies:
            yield each


async def _events(replies: AsyncGenerator[Json, None]) -> AsyncGenerator[Event, None]:
    usage, has_started = Usage(), False
    async with aclosing(replies):
        async for reply in replies:
            if not has_started:
                has_started = True
                first = reply | next(iter(reply.get("choices") or []), {})
                yield Started("", first.get("prompt_token_ids") or [])
            usage = Usage.of(reply) or usage
            for delta in deltas_in(reply, scored=True):
                yield delta
    yield usage


def _vectors(reply: Json) -> list[list[float]]:
    given = (each["embedding"] for each in reply["data"])
    return [
        np.frombuffer(base64.b64decode(v), "<f4").tolist() if isinstance(v, str) else list(v) for v in given
    ]
