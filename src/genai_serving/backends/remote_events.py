"""A remote model's chat completion or completion, as the events that a local model gives."""

import json
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing

from genai_serving.core.errors import InvalidRequestError, UpstreamError
from genai_serving.core.requests import Chat, Json, Request
from genai_serving.events import (
    Call,
    Delta,
    Event,
    FinishReason,
    Logprob,
    Piece,
    Started,
    Text,
    Thought,
    Usage,
)

Relay = Callable[[str, Json], AsyncGenerator[Json, None]]

# Servers have several more words for a natural end, such as `eos`.
_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
}
_BROKEN_OFF = ("content_filter", "error", "abort", "insufficient_system_resource")
# A token's id and rank, where the server does not tell them.
_UNKNOWN = -1


def as_chat_body(request: Request) -> Json:
    assert isinstance(request.prompt, Chat)
    if request.max_length or request.min_length:
        raise InvalidRequestError("max_length and min_length: not supported for a remote model")
    limits = {
        "max_completion_tokens": request.max_tokens,
        "min_tokens": request.min_tokens,
        "ignore_eos": request.ignore_eos,
        "stop": request.stop,
    }
    # Only what was asked for, since OpenAI itself knows few of these.
    options = request.sampling.model_dump(exclude_unset=True, exclude_none=True)
    options |= {name: value for name, value in limits.items() if value}
    return {"messages": request.prompt.messages} | options


async def remote_events(relay: Relay, body: Json) -> AsyncGenerator[Event, None]:
    if body.get("echo") or body.get("prompt_logprobs") is not None:
        raise InvalidRequestError(
            "echo and prompt_logprobs: a remote model takes them only on the OpenAI routes"
        )
    route = "/chat/completions" if "messages" in body else "/completions"
    usage, seen = Usage(), set[int]()
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    async with aclosing(relay(route, streamed)) as chunks:
        async for chunk in chunks:
            usage = Usage.of(chunk) or usage
            for choice in chunk.get("choices") or []:
                if not seen:
                    yield _started(body, chunk | choice)
                seen.add((delta := _delta(choice, finish_reason(choice))).choice)
                if delta.pieces or delta.tokens or delta.logprobs or delta.finish_reason:
                    yield delta
    if len(seen) < (body.get("n") or 1):
        raise UpstreamError(f"n is {body['n']}, but the remote model gave {len(seen)}")
    yield usage


def finish_reason(choice: Json) -> FinishReason | None:
    """Raises if the answer was broken off, for callers that would otherwise take it for a whole one."""
    if (reason := choice.get("finish_reason")) in _BROKEN_OFF:
        raise UpstreamError(f"the remote model broke its answer off: its finish_reason is {reason}")
    return _FINISH_REASONS.get(reason, "stop") if reason else None


def deltas_in(reply: Json, *, scored: bool = False) -> Iterator[Delta]:
    """The answers in a reply or event of any OpenAI route. `scored` adds their tokens and scores."""
    for choice in reply.get("choices") or []:
        reason = choice.get("finish_reason")
        ending = reason if reason in (None, *_BROKEN_OFF) else finish_reason(choice)
        yield _delta(choice, ending) if scored else Delta(_index(choice), _pieces(choice), [], [], ending)
    match reply:
        case {"output": list(items)}:
            pieces = [piece for place, item in enumerate(items) for piece in _item_pieces(place, item)]
            yield Delta(0, pieces, finish_reason="length" if reply.get("status") == "incomplete" else "stop")
        case {"type": "response.output_item.added", "item": {"type": "function_call", "name": str(name)}}:
            yield Delta(0, [Call(reply.get("output_index", 0), name)])
        case {"type": "response.function_call_arguments.delta", "delta": str(text)}:
            yield Delta(0, [Call(reply.get("output_index", 0), text=text)])
        case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}:
            yield Delta(0, [Text(text)])
        case {"type": str(kind), "delta": str(text)} if kind.startswith("response.reasoning"):
            yield Delta(0, [Thought(text)])
        case {"type": "response.completed" | "response.incomplete" as kind}:
            yield Delta(0, finish_reason="length" if kind == "response.incomplete" else "stop")


def _item_pieces(place: int, item: Json) -> list[Piece]:
    if item.get("type") == "function_call":
        return [Call(place, item.get("name") or "", item.get("arguments") or "")]
    kind = Thought if item.get("type") == "reasoning" else Text
    parts = [*(item.get("summary") or []), *(item.get("content") or [])]
    texts = (part.get("text") or part.get("refusal") for part in parts if isinstance(part, dict))
    return [kind(text) for text in texts if text]


def _started(body: Json, first: Json) -> Started:
    prompt = body["messages"][-1].get("content") if "messages" in body else body["prompt"]
    return Started(prompt if isinstance(prompt, str) else "", first.get("prompt_token_ids") or [])


def _pieces(choice: Json) -> list[Piece]:
    message = choice.get("delta") or choice.get("message") or {}
    pieces: list[Piece] = []
    if thought := message.get("reasoning") or message.get("reasoning_content"):
        pieces.append(Thought(thought))
    if text := message.get("content") or message.get("refusal") or choice.get("text"):
        pieces.append(Text(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)))
    older = [{"function": message["function_call"]}] if message.get("function_call") else []
    for place, call in enumerate(message.get("tool_calls") or older):
        function = call.get("function") or {}
        pieces.append(
            Call(call.get("index", place), function.get("name") or "", function.get("arguments") or "")
        )
    return pieces


def _index(choice: Json) -> int:
    return choice.get("index") or 0


def _delta(choice: Json, ending: FinishReason | None) -> Delta:
    tokens, scores = choice.get("token_ids") or [], _scores(choice.get("logprobs") or {})
    logprobs = list(map(_logprob, scores, tokens if len(tokens) == len(scores) else [_UNKNOWN] * len(scores)))
    return Delta(_index(choice), _pieces(choice), tokens, logprobs, ending, choice.get("stop_reason"))


def _scores(logprobs: Json) -> list[Json]:
    """In the shape that chat completions give them."""
    if "tokens" not in logprobs:
        return logprobs.get("content") or []
    tops = logprobs.get("top_logprobs") or [{}] * len(logprobs["tokens"])
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
        }
        for token, logprob, top in zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True)
    ]


def _logprob(score: Json, token: int = _UNKNOWN) -> Logprob:
    spelling = bytes(score.get("bytes") or score["token"].encode())
    return Logprob(
        token, spelling, score["logprob"], _UNKNOWN, list(map(_logprob, score.get("top_logprobs") or []))
    )
