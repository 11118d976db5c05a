"""The distinct values of a category or of a class label, and how a cell finds its own."""

from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from tabkiln.tables.columns import Column
from tabkiln.tables.values import MISSING_MARKS, loose

UNKNOWN = -1
_FEW = 32  # cells, among which it does not pay to look each text up only once
Level = str | None


def count_levels(column: Column, cells: pl.Series) -> Counter[Level]:
    """How often each level occurs. Among numbers and booleans, spelling makes no new level."""
    counts: Counter[Level] = Counter()
    for text, count in cells.value_counts().iter_rows():
        if text is not None and column.type in ("number", "boolean"):
            missing = text.lower() in MISSING_MARKS
            counts[None if missing else loose(text)] += count
        else:
            counts[text] += count
    return counts


def distinct(texts: Iterable[Level]) -> list[Level]:
    """The first spelling of each level, in order."""
    firsts: dict[Level, Level] = {}
    for text in dict.fromkeys(texts):
        firsts.setdefault(text and loose(text), text)
    return list(firsts.values())


class LevelIndex(dict[Level, int]):
    """Finds a cell's level by its exact text or else, where only one level fits, loosely."""

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__((level, code) for code, level in enumerate(levels))
        self._loose: dict[str, int] = {}
        for code, level in enumerate(levels):
            if level is not None:
                spelling = loose(level)
                self._loose[spelling] = UNKNOWN if spelling in self._loose else code

    def __missing__(self, text: Level) -> int:
        if text is None:
            return UNKNOWN
        gap = self.get(None, UNKNOWN) if text.lower() in MISSING_MARKS else UNKNOWN
        return self._loose.get(loose(text), gap)

    def codes(self, texts: Sequence[Level]) -> list[int]:
        found = {text: self[text] for text in set(texts)} if len(texts) > _FEW else self
        return [*map(found.__getitem__, texts)]
