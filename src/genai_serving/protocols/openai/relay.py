"""OpenAI requests to a remote model, whose own server judges their options."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from genai_serving.core.requests import Json
from genai_serving.protocols.openai.rendering import stream_to_done
from genai_serving.protocols.openai.responses import stream_named
from genai_serving.protocols.wire import Reply, Stream
from genai_serving.service.model import Model


async def relay(model: Model, route: str, body: Json) -> Reply | Stream:
    if not body.get("stream"):
        (reply,) = [reply async for reply in _replies(model, route, body)]
        return Reply(reply)
    return await (stream_named if route == "/responses" else stream_to_done)(_replies(model, route, body))


async def _replies(model: Model, route: str, body: Json) -> AsyncGenerator[Json, None]:
    # Tracking needs the token counts, which these streams give only when asked.
    for_tracking = (
        model.observer and body.get("stream") and route != "/responses" and not body.get("stream_options")
    )
    asked = body | {"stream_options": {"include_usage": True}} if for_tracking else body
    async with aclosing(model.relay(route, asked)) as replies:
        async for reply in replies:
            if "model" in (about := reply.get("response") or reply):
                about["model"] = model.name
            if not for_tracking or reply.get("choices"):
                yield reply
