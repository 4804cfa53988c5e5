"""Guessing the next tokens from the last time that the latest ones occurred."""

MAX_DRAFT = 15

# The first estimate that a guess is right, by the number of tokens that match before it.
_PRIOR = {1: 0.1, 2: 0.25, 3: 0.4, 4: 0.55, 5: 0.65, 6: 0.8}
_LONGEST_MATCH = max(_PRIOR)
_LEARNING_RATE = 0.08
# After this many matching tokens, the answer is taken to be copying a passage.
_COPYING = 4
# An edit breaks off the copy. For this many tokens, it is expected to resume within twice as many.
_EDIT = 12
# A match there is as telling as one that is this much longer.
_NEARNESS = 2


class Drafter:
    """Scores its guess at every token, drafted or not, so it backs off and resumes by itself."""

    def __init__(self, tokens: list[int]) -> None:
        # One character a token, so that `str.rfind` does the searching.
        self._text = "".join(map(chr, tokens))
        self._hit_rate = dict(_PRIOR)
        self._matched, self._source = self._lookup()
        # Where the last copy had got to in its passage, and the tokens that have come since.
        self._left_off, self._since = 0, _EDIT

    def append(self, token: int) -> None:
        hit = self._matched > 0 and self._text[self._source] == chr(token)
        if self._matched:
            self._hit_rate[self._matched] += _LEARNING_RATE * (hit - self._hit_rate[self._matched])
        if self._matched >= _COPYING:
            self._left_off, self._since = self._source, 0
        self._text += chr(token)
        self._since += 1
        if hit and self._matched == _LONGEST_MATCH:
            self._source += 1  # stay with the passage that is being copied
        else:
            self._matched, self._source = self._lookup()
        if self._matched < _COPYING and self._since < _EDIT:
            self._resume()

    def draft(self, most: int, least_chance: float) -> list[int]:
        """As many guesses as are all right with at least `least_chance`."""
        draft: list[int] = []
        chance, period = 1.0, len(self._text) - self._source
        while self._matched and len(draft) < min(most, MAX_DRAFT):
            chance *= self._hit_rate[min(self._matched + len(draft), _LONGEST_MATCH)]
            if chance < least_chance:
                break
            draft.append(ord(self._text[self._source + len(draft) % period]))
        return draft

    def _resume(self) -> None:
        length, end = max(1, self._matched), min(self._left_off + 2 * _EDIT, len(self._text) - 1)
        start = self._text.find(self._text[-length:], self._left_off, end)
        if start >= 0:
            self._matched, self._source = length + _NEARNESS, start + length
        elif not self._matched and self._since == 1:  # one token may have replaced another
            self._matched, self._source = 1, self._left_off + 1

    def _lookup(self) -> tuple[int, int]:
        """The length of the longest recurring suffix, and the position that followed it."""
        found = 0, 0
        for length in range(1, _LONGEST_MATCH + 1):
            start = self._text.rfind(self._text[-length:], 0, -1)
            if start < 0:
                break
            found = length, start + length
        return found
