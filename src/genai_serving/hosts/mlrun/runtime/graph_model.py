"""A model as the protocols see it in MLRun: every call to it goes through the function's graph."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from genai_serving.backends.base import Embeddings
from genai_serving.backends.remote_events import as_chat_body, remote_events
from genai_serving.core.errors import UnsupportedError
from genai_serving.core.requests import Json, Request
from genai_serving.events import Event
from genai_serving.hosts.mlrun.runtime.errands.embedding import EmbeddingErrand
from genai_serving.hosts.mlrun.runtime.errands.generation import GenerationErrand
from genai_serving.hosts.mlrun.runtime.errands.relay import RelayErrand
from genai_serving.hosts.mlrun.runtime.passage import Errand, Passage
from genai_serving.hosts.mlrun.runtime.place import Place
from genai_serving.hosts.mlrun.runtime.responses import body_of, within
from genai_serving.service.model import Model

T = TypeVar("T")
RunGraph = Callable[[Any, Passage], Awaitable[Any]]

# Each prompt of a request is an event, and waits in a thread. This many keep any batch full.
_PROMPTS_AT_ONCE = 64


class GraphModel(Model):
    def __init__(self, admitted: Model, place: Place, event: Any, run_graph: RunGraph) -> None:
        super().__init__(admitted.name, admitted.backend, admitted.limits, admitted.meter)
        self._admitted, self._place, self._event, self._run_graph = admitted, place, event, run_graph
        self._turns = asyncio.Semaphore(_PROMPTS_AT_ONCE)

    async def _through(self, errand: Errand[T]) -> AsyncGenerator[T, None]:
        if not self._place.responds:
            raise UnsupportedError("this function's graph gives no reply: call respond() on its last step")
        passage = Passage(self._event.path, asyncio.get_running_loop(), self._admitted, errand, self._place)
        event = copy.copy(self._event)
        event.path, event.body = self._place.infer_path, self._entering(errand)
        async with self._turns:
            trip = asyncio.ensure_future(self._run_graph(event, passage))
            trip.add_done_callback(lambda _: passage.live.put_nowait(None))
            try:
                was_sent = False
                while (item := await passage.live.get()) is not None:
                    was_sent = True
                    yield item
                result = await trip
            finally:
                trip.cancel()
                await asyncio.gather(trip, return_exceptions=True)
        if not was_sent:
            async for item in errand.read(within(body_of(result), self._place.result_path)):
                yield item
        elif passage.broken_by:
            raise passage.broken_by

    def _entering(self, errand: Errand[Any]) -> Json:
        body = errand.body()
        for key in reversed(self._place.input_path):
            body = {key: body}
        return body


class ServerInGraph(GraphModel):
    """For a model server, whose steps read `inputs` and `outputs`."""

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self.limits.check_request(request)
        self._spend(request.n)  # now, and not when the last of many prompts has its turn
        if not self.backend.can("generate"):
            self.backend.generate(request)  # for its refusal
        async with aclosing(self._through(await GenerationErrand.of(self._admitted, request))) as events:
            async for event in events:
                yield event

    async def embed(self, inputs: list[str] | list[list[int]], truncate: int | None = None) -> Embeddings:
        if not self.backend.can("embed"):
            return await self.backend.embed(inputs, truncate)  # for its refusal
        errand = await EmbeddingErrand.of(self._admitted, inputs, truncate)
        (embeddings,) = [each async for each in self._through(errand)]
        return embeddings


class RunnableInGraph(GraphModel):
    """For a model of a `ModelRunnerStep`, whose steps read `prompt` or `messages`, and `answer`."""

    is_tracked = False
    # For `infer` with `stream`: the chat that its body asks for.
    chat_of: Callable[[Json], Json] | None = None

    @property
    def relays(self) -> bool:
        return True

    def relay(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        return self._through(
            RelayErrand(self, self._place, route, body, is_tracked=self.is_tracked, chat_of=self.chat_of)
        )

    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        return remote_events(self.relay, as_chat_body(request))

    def _entering(self, errand: Errand[Any]) -> Json:
        return errand.body() if self.chat_of else super()._entering(errand)
