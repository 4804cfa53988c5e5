"""The parts that chat completions and completions write alike."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Sequence

from genai_serving.core.requests import Json
from genai_serving.events import Delta, Logprob, Started, Usage
from genai_serving.protocols.openai.options import GenerationBody
from genai_serving.protocols.wire import Stream, stream
from genai_serving.service.model import Model


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:24]


async def stream_to_done(chunks: AsyncGenerator[Json, None]) -> Stream:
    return await stream(chunks, ending=b"data: [DONE]\n\n")


class Renderer:
    def __init__(self, model: Model, body: GenerationBody, id_prefix: str, kind: str) -> None:
        self._body = body
        self._head = {
            "id": new_id(id_prefix),
            "object": kind,
            "created": int(time.time()),
            "model": body.model or model.name,
        }
        asked = body.return_token_ids
        self.with_ids = model.backend.return_token_ids if asked is None else asked

    def reply(self, choices: list[Json], usage: Usage) -> Json:
        details = {
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        return self._head | {"choices": choices, "usage": usage.counts() | details}

    def chunk(self, choices: list[Json], so_far: Usage) -> Json:
        options, chunk = self._body.stream_options, self._head | {"choices": choices}
        if options.continuous_usage_stats:
            return chunk | {"usage": so_far.counts()}
        return chunk | {"usage": None} if options.include_usage else chunk

    def choice(self, index: int, delta: Delta, logprobs: Json | None, /, **content: object) -> Json:
        choice = {"index": index, **content, "logprobs": logprobs, "finish_reason": delta.finish_reason}
        if delta.finish_reason:
            choice["stop_reason"] = delta.stop_reason
        return choice | {"token_ids": delta.tokens} if self.with_ids else choice

    async def let_others_run(self, written: Delta, started: Started) -> None:
        """Writing many choices' log-probabilities takes seconds."""
        if written.logprobs or started.logprobs:
            await asyncio.sleep(0)

    def is_news(self, delta: Delta) -> bool:
        return bool(delta.pieces or delta.logprobs or delta.finish_reason or self.with_ids)

    def token(self, logprob: Logprob) -> str:
        return f"token_id:{logprob.token}" if self._body.return_tokens_as_token_ids else logprob.text

    def prompt_logprobs(self, logprobs: Sequence[Logprob]) -> Json:
        """vLLM's field, if it was asked for."""
        if (alternatives := self._body.prompt_logprobs) is None:
            return {}
        positions = [
            {
                str(each.token): {"logprob": each.logprob, "rank": each.rank, "decoded_token": each.text}
                for each in (logprob, *logprob.top[:alternatives])
            }
            for logprob in logprobs[1:]
        ]
        return {"prompt_logprobs": [None, *positions]}
