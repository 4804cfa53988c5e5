"""OpenAI requests to a remote model, whose own server judges their options."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from genai_serving.core.requests import Json
from genai_serving.events import Event
from genai_serving.protocols.openai.chat import ChatBody, ChatRenderer
from genai_serving.protocols.openai.completions import CompletionBody, CompletionRenderer
from genai_serving.protocols.openai.options import StreamOptions
from genai_serving.protocols.openai.rendering import stream_to_done
from genai_serving.protocols.openai.responses import ResponseWriter, stream_named
from genai_serving.protocols.wire import Reply, Stream
from genai_serving.service.model import Model


async def relay(model: Model, route: str, body: Json) -> Reply | Stream:
    if not body.get("stream"):
        (reply,) = [reply async for reply in _replies(model, route, body)]
        return Reply(reply)
    return await (stream_named if route == "/responses" else stream_to_done)(_replies(model, route, body))


async def rendered(
    model: Model, route: str, body: Json, events: AsyncGenerator[Event, None]
) -> AsyncGenerator[Json, None]:
    """The replies that tell of `events`, in place of an upstream's own. Only it has judged `body`."""
    options = body.get("stream_options") or {}
    form: Json = {
        "stream": bool(body.get("stream")),
        "stream_options": StreamOptions(include_usage=bool(options.get("include_usage"))),
        "return_token_ids": bool(body.get("return_token_ids")),
    }
    if route == "/responses":
        replies = ResponseWriter.echoing(model, body).events(events)
        if not form["stream"]:
            yield [event async for event in replies][-1]["response"]
            return
    elif route == "/completions":
        completions = CompletionRenderer(
            model, CompletionBody.model_construct(**form, logprobs=body.get("logprobs"))
        )
        if not form["stream"]:
            yield await completions.whole([events])
            return
        replies = completions.chunks([events])
    else:
        chat = ChatRenderer(model, ChatBody.model_construct(**form, functions=body.get("functions") or []))
        if not form["stream"]:
            yield await chat.whole(events)
            return
        replies = chat.chunks(events)
    async with aclosing(replies):
        async for reply in replies:
            yield reply


async def _replies(model: Model, route: str, body: Json) -> AsyncGenerator[Json, None]:
    async with aclosing(model.relay(route, body)) as replies:
        async for reply in replies:
            if "model" in (about := reply.get("response") or reply):
                about["model"] = model.name
            yield reply
