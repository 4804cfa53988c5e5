"""What a language model answers: a stream of events, which a plain reply collects."""

from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, slots=True)
class Logprob:
    token: int
    spelling: bytes
    logprob: float
    rank: int
    top: Sequence["Logprob"] = ()

    @property
    def text(self) -> str:
        return self.spelling.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Thought:
    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """A piece of a tool call. Only the first piece has a name."""

    index: int
    name: str = ""
    text: str = ""


Piece = Text | Thought | Call


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def of(cls, reply: dict[str, Any]) -> Self | None:
        """The counts in a reply or event of any OpenAI route."""
        if not (usage := (reply.get("response") or reply).get("usage")):
            return None
        return cls(
            prompt_tokens=usage.get("prompt_tokens") or usage.get("input_tokens") or 0,
            completion_tokens=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        )

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")}


@dataclass(frozen=True)
class Started:
    """The request is valid. Always the first event."""

    prompt: str
    tokens: list[int]
    # If they were asked for. Nothing predicts the first token, whose score means nothing.
    logprobs: Sequence[Logprob] = ()


@dataclass(slots=True)
class Delta:
    """More of one choice. `pieces` can lag behind `tokens`, while text is held back."""

    choice: int
    pieces: list[Piece] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    # The stop string or stop token that ended the choice.
    stop_reason: str | int | None = None

    def extend(self, later: "Delta") -> None:
        self.pieces += later.pieces
        self.tokens += later.tokens
        self.logprobs += later.logprobs
        self.finish_reason, self.stop_reason = later.finish_reason, later.stop_reason

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces if isinstance(piece, Text))

    @property
    def thought(self) -> str:
        return "".join(piece.text for piece in self.pieces if isinstance(piece, Thought))

    @property
    def calls(self) -> list[Call]:
        """One for each call that this delta touches."""
        by_index: dict[int, list[Call]] = {}
        for piece in self.pieces:
            if isinstance(piece, Call):
                by_index.setdefault(piece.index, []).append(piece)
        return [Call(i, parts[0].name, "".join(p.text for p in parts)) for i, parts in by_index.items()]


# The usage is always the last event.
Event = Started | Delta | Usage


@dataclass
class Completion:
    started: Started = field(default_factory=lambda: Started("", []))
    choices: list[Delta] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def add(self, event: Event) -> None:
        if isinstance(event, Started):
            self.started = event
        elif isinstance(event, Usage):
            self.usage = event
        else:
            self.choices += map(Delta, range(len(self.choices), event.choice + 1))
            self.choices[event.choice].extend(event)

    @property
    def text(self) -> str:
        return self.choices[0].text


async def collect(events: AsyncIterable[Event]) -> Completion:
    completion = Completion()
    async for event in events:
        completion.add(event)
    return completion
