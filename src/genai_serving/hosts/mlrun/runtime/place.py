"""Where a model stands in a graph, and what stands around it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from genai_serving.events import Piece
from genai_serving.service.model import Model

PieceFilter = Callable[[AsyncIterator[Piece]], AsyncIterator[Piece | str]]


@dataclass(frozen=True, eq=False)
class Place:
    name: str
    # The instance of its class.
    model: Any
    # The graph's step that runs it: its router, its `ModelRunnerStep`, or its own step.
    holder: Any
    infer_path: str
    # The keys that lead to its request in the body that enters the graph, and to its result in the holder's.
    input_path: tuple[str, ...]
    result_path: tuple[str, ...]
    # Whether that holder is a `ModelRunnerStep`.
    is_runnable: bool
    # The names of the steps that the same event passes, before it and after it.
    in_line: frozenset[str]
    # Whether a user's code reads its requests.
    is_guarded: bool
    # What its answers go through as they come. None if any code must see them whole first.
    filters: tuple[PieceFilter, ...] | None
    # Whether the graph gives its caller a reply at all.
    responds: bool

    @property
    def is_metered(self) -> bool:
        """Whether its requests take a place in a queue, and are held to the limits."""
        return self.is_runnable or isinstance(self.model, Hosted)

    @property
    def is_last(self) -> bool:
        return self.filters == ()


class Hosted:
    """One of our model classes."""

    name: str
    # Once it has loaded.
    served: Model
    # Once the whole graph stands, if it is one of the graph's steps.
    place: Place | None = None

    def reads_requests(self) -> bool:
        """Whether a subclass has code that runs before the model."""
        raise NotImplementedError

    def reads_answers(self) -> bool:
        raise NotImplementedError


def overrides(instance: object, base: type, *methods: str) -> bool:
    return any(getattr(type(instance), name, None) is not getattr(base, name) for name in methods)
