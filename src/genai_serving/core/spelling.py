"""Telling a slip of the fingers from another word, in time that does not grow with the number of names."""

import re
from collections.abc import Iterable

# One changed letter turns a shorter name into another word. A long one can lose two and still be known.
_SHORT, _LONG, _LONGEST = 4, 10, 40


class Spelling:
    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, str] = {}
        for name in sorted(names):
            self._names = dict.fromkeys(_slips(_letters(name)), name) | self._names | {_letters(name): name}

    def meant_by(self, word: str) -> str | None:
        """The name that `word` differs from by case, separators, or a letter or two."""
        letters = _letters(word[:_LONGEST])
        spellings = (letters, *(_less_one(letters) if len(letters) > _SHORT else ()))
        return next((self._names[each] for each in spellings if each in self._names), None)


def _letters(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def _slips(word: str) -> set[str]:
    swapped = {word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)}
    shorter = set(_less_one(word)) if len(word) > _SHORT else set()
    shortest = {less for each in shorter for less in _less_one(each)} if len(word) >= _LONG else set()
    return swapped | shorter | shortest


def _less_one(word: str) -> list[str]:
    return [word[:i] + word[i + 1 :] for i in range(len(word))]
