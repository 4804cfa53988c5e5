"""Text from tokens, as they arrive."""

from tokenizers import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_ANCHOR = "a"


class Detokenizer:
    """Holds tokens back until they end on a whole character.

    SentencePiece drops the space that opens a text, so every piece but the first is decoded behind
    an anchor token. `DecodeStream` would do that too, but has no flush and raises on invalid bytes.
    """

    def __init__(self, tokenizer: Tokenizer, *, keep_space: bool = False) -> None:
        self._tokenizer = tokenizer
        self._anchor = tokenizer.encode(_ANCHOR, add_special_tokens=False).ids
        self._anchor_length = len(tokenizer.decode(self._anchor))
        self._started = keep_space
        self._held: list[int] = []

    def push(self, token: int, *, show_special: bool = False) -> str:
        self._held.append(token)
        text = self._decode(show_special)
        if text.endswith(_INCOMPLETE):
            return ""
        self._started, self._held = True, []
        return text

    def flush(self) -> str:
        """What is held, less a character that was cut short."""
        return self._decode().rstrip(_INCOMPLETE)

    def _decode(self, show_special: bool = False) -> str:
        anchor, skipped = (self._anchor, self._anchor_length) if self._started else ([], 0)
        return str(
            self._tokenizer.decode(anchor + self._held, skip_special_tokens=not show_special)[skipped:]
        )
