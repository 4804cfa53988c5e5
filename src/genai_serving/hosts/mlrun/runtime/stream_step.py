"""Steps that change an answer while it streams."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from genai_serving.core.concurrency import as_stream, merged
from genai_serving.core.errors import ServingError
from genai_serving.events import Call, Delta, Event, Piece, Started, Text, Usage
from genai_serving.hosts.mlrun.runtime import answers
from genai_serving.hosts.mlrun.runtime.passage import Passage, wait_for
from genai_serving.hosts.mlrun.runtime.place import PieceFilter
from genai_serving.hosts.mlrun.runtime.responses import as_refusal
from genai_serving.protocols.v2.infer import TEXT_OUTPUT


class StreamStep:
    """A step after a model that does not hold its stream back. A subclass writes `stream`, and not `do`."""

    def stream(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece | str]:
        """An asynchronous generator, which is run once for each answer on every route.

        It gets the `Text`, `Thought` and `Call` pieces of the answer, and yields what the client is to get.
        Returning ends the answer there, and raising fails the request.
        """
        raise NotImplementedError(f"{type(self).__name__} needs the method stream")

    def do(self, body: Any) -> Any:
        """Where an answer arrives whole, it goes through `stream` all the same."""
        passage = Passage.of()
        if passage and passage.is_live and not passage.broken_by:
            return body
        if not wait_for(self._filter_all(body)) and passage and passage.has_text:
            raise ServingError(f"{type(self).__name__} finds no answer in what the steps before it returned")
        return body

    async def _filter_all(self, body: Any) -> bool:
        found = list(_texts_in(body))
        for owner, key in found:
            before = Delta(0, answers.pieces_of(owner if key in answers.TEXT_FIELDS else owner[key], key))
            after = Delta(0, [piece async for piece in _through([self.stream], as_stream(*before.pieces))])
            if not answers.says_the_same(before, after):
                _write(owner, key, after)
        return bool(found)


async def filtered(
    filters: Sequence[PieceFilter], events: AsyncGenerator[Event, None], choices: int
) -> AsyncGenerator[Event, None]:
    """A choice's tokens and scores come with its end, and only if no filter has changed it."""
    arrivals = [asyncio.Queue[Delta | None]() for _ in range(choices)]
    originals = list(map(Delta, range(choices)))

    async def deal() -> AsyncGenerator[Event, None]:
        async for event in events:
            if isinstance(event, Delta):
                arrivals[event.choice].put_nowait(event)
            else:
                yield event
        for queue in arrivals:
            queue.put_nowait(None)

    async def pieces(index: int) -> AsyncGenerator[Piece, None]:
        while not originals[index].finish_reason and (delta := await arrivals[index].get()):
            originals[index].extend(delta)
            for piece in delta.pieces:
                yield piece

    async def choice(index: int) -> AsyncGenerator[Event, None]:
        sent = []
        async with aclosing(_through(filters, pieces(index))) as changed:
            async for piece in changed:
                sent.append(piece)
                yield Delta(index, [piece])
        yield replace(answers.revised(originals[index], sent), pieces=[])

    usage, open_choices = None, choices
    async with aclosing(events):
        yield (started := await anext(events))
        async with aclosing(merged([deal(), *map(choice, range(choices))])) as changes:
            async for event in changes:
                if isinstance(event, Usage):
                    usage = event
                    continue
                yield event
                open_choices -= isinstance(event, Delta) and bool(event.finish_reason)
                if not open_choices and not all(original.finish_reason for original in originals):
                    break  # the model is still writing, for nobody
    assert isinstance(started, Started)
    yield usage or Usage(len(started.tokens), sum(len(original.tokens) for original in originals))


async def _through(
    filters: Sequence[PieceFilter], pieces: AsyncIterator[Piece]
) -> AsyncGenerator[Piece, None]:
    for each in filters:
        pieces = _as_pieces(each(pieces))
    try:
        async for piece in pieces:
            yield piece
    except Exception as error:
        raise as_refusal(error) from None


async def _as_pieces(items: AsyncIterator[Piece | str]) -> AsyncGenerator[Piece, None]:
    async for item in items:
        if not isinstance(item, str | Piece):
            raise ServingError(f"a step's stream should yield pieces or text, and not {type(item).__name__}")
        piece = Text(item) if isinstance(item, str) else item
        if piece.text or isinstance(piece, Call):
            yield piece


def _texts_in(body: Any) -> Iterator[tuple[Any, Any]]:
    """Each answer in the result of any kind of model, as what holds its text and the key of that."""
    match body:
        case {"name": name, "data": list(texts)} if name == TEXT_OUTPUT:
            yield from ((texts, index) for index in range(len(texts)))
        case {"generated_text": [*_, {"content": _} as message]}:
            yield message, "content"
    if isinstance(body, dict):  # all of them, since a remote model's body has the client's own fields too
        yield from ((body, key) for key in answers.TEXT_FIELDS if isinstance(body.get(key, 0), str | None))
    for part in body.values() if isinstance(body, dict) else body if isinstance(body, list) else ():
        if isinstance(part, dict | list):
            yield from _texts_in(part)


def _write(output: Any, field: Any, answer: Delta) -> None:
    if field not in answers.TEXT_FIELDS:
        output[field] = answer.text
        return
    earlier = output.pop("tool_calls", None) or []
    output.pop("reasoning", None)
    output |= answers.output_of(answer, field)
    for call, written in zip(answer.calls, output.get("tool_calls", []), strict=True):
        if call.index < len(earlier):  # for its id
            written.update(earlier[call.index] | written)
