"""What we know of one event on its way through a graph."""

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

from genai_serving.core.errors import ClientLeftError
from genai_serving.core.requests import Json
from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.runtime import threads
from genai_serving.hosts.mlrun.runtime.place import PieceFilter, Place
from genai_serving.protocols.bodies import read_within
from genai_serving.service.model import Model

T = TypeVar("T")
Item = TypeVar("Item", covariant=True)

_ON_EVENT = "_genai_passage"
_current: ContextVar["Passage | None"] = ContextVar("passage", default=None)


@dataclass(frozen=True)
class Live:
    """A way from the model straight to the client, through filters that change the pieces as they come."""

    send: Callable[[Any], None]
    filters: tuple[PieceFilter, ...]


class Errand(Protocol[Item]):
    """A protocol's call to a model, which travels through the graph as an `infer` body.

    Steps get the text that the model will read. The errand keeps the request's other options.
    """

    def body(self) -> Json:
        """What the graph's first step gets."""

    async def run(self, model: Model, body: Json, live: Live | None) -> Any:
        """At the model: the result for the body as the steps have left it. `live` is sent the answer too."""

    def read(self, result: Any) -> AsyncGenerator[Item, None]:
        """The answer in what the graph has returned. It is asked for only if none was sent live."""


@dataclass(eq=False)
class Passage:
    # The path that the client called.
    route: str
    # The loop that the client's request runs on, and so all work for it.
    loop: asyncio.AbstractEventLoop
    # The model in whose queue the request has its place.
    admitted: Model | None = None
    # None where the client's own body goes through the graph.
    errand: Errand[Any] | None = None
    # Where the model that the client named stands.
    wanted: Place | None = None
    # What the errand sends to the client while the graph still runs.
    live: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)

    failure: Exception | None = None
    has_reached_model: bool = False
    # Whether a model has written text for it, and whether that goes straight to the client.
    has_text: bool = False
    is_live: bool = False
    # What ended an answer that was on its way already. An error handler's reply cannot follow that.
    broken_by: Exception | None = None
    _has_left: bool = False
    _answering: set[Place] = field(default_factory=set)
    _work: set[concurrent.futures.Future[Any]] = field(default_factory=set)

    @staticmethod
    def of(event: Any = None) -> "Passage | None":
        """That of the event, or else of the running code. Events from streams and jobs have none."""
        return getattr(event, _ON_EVENT, None) or _current.get()

    def attach(self, event: Any) -> None:
        setattr(event, _ON_EVENT, self)

    def __deepcopy__(self, _: object) -> Self:
        """A flow copies an event for each branch, and all are still the same request."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It does not travel to another process."""
        return type(None), ()

    @contextmanager
    def answered_by(self, places: set[Place]) -> Iterator[None]:
        """Meanwhile a call of these models is the graph's own, and not one that a step makes on the side."""
        self._answering |= places
        self.has_reached_model |= bool(places)
        try:
            yield
        finally:
            self._answering -= places

    @contextmanager
    def aside(self, place: Place | None) -> Iterator[None]:
        paused = self._answering & {place}
        self._answering -= paused
        try:
            yield
        finally:
            self._answering |= paused

    def errand_at(self, place: Place | None) -> Errand[Any] | None:
        """The errand, if this model is to run it. Steps may choose another model than the client's."""
        if not (place and self.wanted and place in self._answering):
            return None
        return None if self.wanted.holder.name in place.in_line else self.errand

    def go_live(self, place: Place) -> Live | None:
        """For one call at most, and only where no step waits for the whole answer."""
        if place.filters is None or self.is_live:
            return None
        self.is_live = True
        return Live(self.live.put_nowait, place.filters)

    async def running(self, errand: Coroutine[Any, Any, T], live: Live | None) -> T:
        try:
            return await errand
        except Exception as failure:
            self.broken_by = failure if live else self.broken_by
            raise

    def leave(self) -> None:
        """Stops what models are doing for it, and what steps would still ask of them."""
        self._has_left = True
        for work in self._work.copy():
            work.cancel()

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        self._work.add(future := asyncio.run_coroutine_threadsafe(work, self.loop))
        future.add_done_callback(self._work.discard)
        if self._has_left:
            future.cancel()
        return future

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """From any event loop."""
        try:
            return await asyncio.wrap_future(self.start(work))
        except asyncio.CancelledError:
            if self._has_left:
                raise ClientLeftError from None
            raise


@contextmanager
def following(passage: Passage | None) -> Iterator[None]:
    token = _current.set(passage)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def admission(served: Model, body: Any) -> Iterator[Model]:
    """The model for the running request. One that came by a path of the graph's own is admitted only now."""
    passage = Passage.of()
    if passage and passage.admitted and passage.admitted.backend is served.backend:
        yield passage.admitted
    elif passage:
        with served.queued(read_within(body, served.limits).characters):
            yield replace(served)
    else:
        yield replace(served)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """From a step or a hook that cannot await."""
    with threads.out_of_turn():
        if threads.running_loop():
            return threads.on_own_loop(work)
        if not (passage := Passage.of()):
            return blocking.wait_for(work)
        try:
            return passage.start(work).result()
        except concurrent.futures.CancelledError:
            raise ClientLeftError from None


def called_route() -> str | None:
    """In a step or a hook: the path that the client called. None for an event from a stream or a job."""
    return passage.route if (passage := Passage.of()) else None
