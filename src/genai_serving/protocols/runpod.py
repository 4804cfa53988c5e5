"""A RunPod job's input, and the outputs that answer it."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from genai_serving.core.body import OpenBody
from genai_serving.core.errors import ServingError, UnsupportedError, validated
from genai_serving.core.requests import Chat, Json
from genai_serving.events import Completion, Delta
from genai_serving.protocols import routes
from genai_serving.protocols.bodies import read_json, read_within
from genai_serving.protocols.exchange import REQUEST_ID, Exchange
from genai_serving.protocols.openai.messages import Messages, as_messages
from genai_serving.protocols.v2.generate import GenerateParameters
from genai_serving.protocols.wire import HttpCall, Reply, Stream, data_frame
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

Output = str | Json


class PlainJob(OpenBody):
    messages: Annotated[Messages, BeforeValidator(as_messages)] = Field(
        validation_alias=AliasChoices("messages", "prompt")
    )
    stream: bool = False
    sampling_params: GenerateParameters = GenerateParameters()


class OpenAiJob(OpenBody):
    openai_route: str
    openai_input: Json = {}


async def outputs(service: Service, job_input: Any, job_id: str = "") -> AsyncGenerator[Output, None]:
    """Never raises. An output with `error` fails the job, but RunPod hides it from a stream's reader."""
    data: Json = {}
    try:
        data = read_json(job_input)
        async with aclosing(
            (_openai if "openai_route" in data else _plain)(service, data, {REQUEST_ID: job_id})
        ) as results:
            async for result in results:
                yield result
    except Exception as failure:
        yield _notice(reply := Reply.of(failure), data)
        yield _failure(reply)


def grouped(results: list[Output]) -> list[Output]:
    """Each output costs a POST, so neighbours are joined where a reader cannot tell."""
    groups: list[Output] = []
    for result in results:
        match groups[-1:], result:
            case [str(frames)], str(more):
                groups[-1] = frames + more
            case [{"delta": str(text)}], {"delta": str(more), **rest}:
                groups[-1] = {**rest, "delta": text + more}  # type: ignore[dict-item]
            case _:
                groups.append(result)
    return groups


async def _openai(service: Service, data: Json, headers: dict[str, str]) -> AsyncGenerator[Output, None]:
    job = validated(OpenAiJob, data)
    path = "/" + job.openai_route.strip("/")
    method = "POST" if path in routes.POST_PATHS or (path.startswith("/v2") and job.openai_input) else "GET"
    try:
        routes.find(method, path)
    except ServingError:
        raise UnsupportedError(f"the route {job.openai_route} is not supported") from None

    reply = await routes.respond(service, HttpCall(method, path, job.openai_input, headers))
    if isinstance(reply, Stream):
        async with aclosing(reply.frames) as frames:
            async for frame in frames:
                yield frame.decode()
        for error in reply.failures:
            yield _failure(Reply.of(error))
    elif reply.status == 200:
        yield reply.body
    else:
        yield _notice(reply, data)
        yield _failure(reply)


async def _plain(service: Service, data: Json, headers: dict[str, str]) -> AsyncGenerator[Output, None]:
    with Exchange(service, HttpCall("POST", "/run", data, headers)) as exchange:
        model = exchange.admit(None, read_within(data, service.policy).characters)
        async with aclosing(_deltas(model, data)) as deltas:
            async for delta in deltas:
                yield delta
    exchange.end(200)


async def _deltas(model: Model, data: Json) -> AsyncGenerator[Output, None]:
    job, done = validated(PlainJob, data), Completion()
    request = job.sampling_params.request(Chat([message.message() for message in job.messages]))
    async with aclosing(model.generate(request)) as events:
        async for event in events:
            done.add(event)
            if job.stream and isinstance(event, Delta) and event.text:
                yield {"status": 200, "delta": event.text}
    ending = {"finish_reason": done.choices[0].finish_reason, "usage": done.usage.counts()}
    yield {"status": 200, "delta": "" if job.stream else done.text} | ending


def _notice(reply: Reply, data: Json) -> Output:
    """The failure in the form that the job's reader expects."""
    match data:
        case {"openai_input": {"stream": True}}:
            return data_frame({"error": _error(reply)}).decode()
    return {"status": reply.status, "message": _error(reply)["message"]}


def _failure(reply: Reply) -> Json:
    return {"error": json.dumps(_error(reply))}


def _error(reply: Reply) -> Json:
    return {**reply.body["error"], "code": reply.status}
