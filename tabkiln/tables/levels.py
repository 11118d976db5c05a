"""The distinct values of a category or of a class label, and how a cell finds its own."""

from collections.abc import Iterable, Sequence

from tabkiln.tables.values import MISSING_MARKS, loose

UNKNOWN = -1
Level = str | None


def distinct(texts: Iterable[Level]) -> list[Level]:
    """The first spelling of each level, in order."""
    firsts: dict[Level, Level] = {}
    for text in dict.fromkeys(texts):
        firsts.setdefault(text and loose(text), text)
    return list(firsts.values())


class LevelIndex:
    """Finds a cell's level by its exact text or else, where only one level fits, loosely."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.exact = {level: code for code, level in enumerate(levels)}
        self._loose: dict[str, int] = {}
        for code, level in enumerate(levels):
            if level is not None:
                spelling = loose(level)
                self._loose[spelling] = UNKNOWN if spelling in self._loose else code

    def __getitem__(self, text: Level) -> int:
        if text is None or text in self.exact:
            return self.exact.get(text, UNKNOWN)
        gap = self.exact.get(None, UNKNOWN) if text.lower() in MISSING_MARKS else UNKNOWN
        return self._loose.get(loose(text), gap)

    def codes(self, texts: Sequence[Level]) -> list[int]:
        found = {text: self[text] for text in set(texts)}
        return [*map(found.__getitem__, texts)]
