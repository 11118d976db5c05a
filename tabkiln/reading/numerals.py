"""Rewrites columns of numbers that have decimal commas or thousands separators."""

from typing import NamedTuple

import polars as pl

from tabkiln.errors import InvalidInputError, quoted
from tabkiln.reading.options import Decimal
from tabkiln.tables.values import MISSING_MARKS

SPACERS = ["'", " ", "\u00a0", "\u202f", "\u2019"]
_OTHER: dict[Decimal, Decimal] = {".": ",", ",": "."}


def _pattern(decimal: Decimal) -> str:
    group = f"[{_OTHER[decimal]}{''.join(SPACERS)}]"
    whole = rf"[1-9][0-9]{{0,2}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}}|[0-9]+"
    return rf"^[+-]?(({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?$"


class Fit(NamedTuple):
    """Which marks a column can be read with, and a cell that the two would read differently."""

    marks: list[Decimal]
    example: str | None


def fit(cells: pl.Series) -> Fit:
    cells = cells.drop_nulls()
    cells = cells.filter(~cells.str.to_lowercase().is_in(MISSING_MARKS))
    marked = cells.filter(cells.str.contains("[.,]"))
    marks = [mark for mark in _OTHER if cells.str.contains(_pattern(mark)).all()]
    return Fit(marks if len(cells) else [], marked[0] if len(marked) else None)


def settle(
    fits: dict[str, Fit], asked: Decimal | None, separator: str | None
) -> tuple[dict[str, Decimal], Decimal]:
    """Each column's decimal mark, and the file's. A column such as 1,234 follows the others.

    So does 1.234 between semicolons, which come from the countries where it is a thousand or so.
    """
    shown = {marks[0] for marks, example in fits.values() if len(marks) == 1 and example}
    usual = asked or (next(iter(shown)) if len(shown) == 1 else None)
    settled: dict[str, Decimal] = {}
    for name, (marks, example) in fits.items():
        if len(marks) == 2 and usual is None and example and ("," in example or separator == ";"):
            raise InvalidInputError(f"Column {quoted(name)} {doubt(example)}")
        if len(marks) == 2:
            settled[name] = usual or "."
        elif marks and asked in (None, marks[0]):
            settled[name] = marks[0]
    return settled, usual or "."


def doubt(example: str) -> str:
    mark = "comma" if "," in example else "point"
    return (
        f"has numbers such as {quoted(example)}, where the {mark} could mark decimals or "
        "thousands. Set `decimal` to a comma or a point."
    )


def rewritten(cells: pl.Expr, decimal: Decimal) -> pl.Expr:
    found, wanted = [decimal, _OTHER[decimal], *SPACERS], [".", *[""] * (1 + len(SPACERS))]
    return cells.str.replace_many(found, wanted)
