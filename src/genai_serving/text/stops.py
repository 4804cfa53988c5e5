"""Ending a stream of text at a stop string."""


class StopStrings:
    """Holds back text that may turn out to begin a stop string."""

    def __init__(self, stops: tuple[str, ...], *, include: bool = False) -> None:
        self._stops, self._include = stops, include
        self._held = ""
        self.found = ""

    def push(self, piece: str, *, armed: bool = True) -> str:
        """The text that is now safe to send."""
        text = self._held + piece
        # The match that ends first wins, so the result does not depend on how the text was split.
        matches = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches and armed:
            end, start = min(matches)
            self.found, self._held = text[start:end], ""
            return text[: end if self._include else start]
        safe = next(
            (at for at in range(len(text)) if any(_begins(stop, text[at:]) for stop in self._stops)),
            len(text),
        )
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        return self._held


def _begins(stop: str, text: str) -> bool:
    return stop != text and stop.startswith(text)
