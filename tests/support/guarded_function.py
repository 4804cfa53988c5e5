"""A user's function source: steps and hooks that were written for `infer`, and know of no other route."""

import asyncio
import json

import mlrun
from mlrun.serving import ModelRouter

from genai_serving.events import Text
from genai_serving.mlrun import RemoteModel, StreamStep, called_route
from hf_serving import HuggingFaceModelServer  # noqa: F401
from onnx_genai_serving import OnnxGenaiModelServer


def guard(body):
    text = json.dumps(body)
    if "forbidden" in text:
        raise mlrun.errors.MLRunAccessDeniedError(f"not on {called_route()}")
    return json.loads(text.replace("Atlantis", "Italy"))


def redact(body):
    for output in body.get("outputs", ()):
        field = "prediction" if "prediction" in output else "generated_text"
        output[field] = output[field].replace("Paris", "[city]")
    if "output" in body:
        body["output"]["answer"] = body["output"]["answer"].replace("Paris", "[city]")
    return body


class Guard:
    def do(self, body):
        return guard(body)


class AwaitingGuard:
    async def do(self, body):
        await asyncio.sleep(0.01)
        return guard(body)


class Redact:
    def do(self, body):
        return redact(body)


class RedactStream(StreamStep):
    async def stream(self, pieces):
        held = ""
        async for piece in pieces:
            if not isinstance(piece, Text):
                yield piece
                continue
            words, space, held = (held + piece.text).rpartition(" ")
            if space:
                yield words.replace("Paris", "[city]") + space
        yield held.replace("Paris", "[city]")


class HookedServer(OnnxGenaiModelServer):
    def preprocess(self, request, operation):
        return guard(request)

    def postprocess(self, response):
        return redact(response)


class HookedRouter(ModelRouter):
    def preprocess(self, event):
        event.body = guard(event.body)
        return event

    def postprocess(self, event):
        event.body = redact(event.body)
        return event


class HookedRemote(RemoteModel):
    def predict(self, body, **options):
        return redact(super().predict(guard(body)))
