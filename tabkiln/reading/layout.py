"""Finds the header among a file's first rows, for CSV and for workbooks alike."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tabkiln.errors import InvalidInputError
from tabkiln.reading.options import ReadOptions
from tabkiln.tables.values import MISSING_MARKS

_NUMERAL = re.compile(r"[+-]?[.,]?\d[\d.,'\s/:T-]*([eE][+-]?\d+)?Z?")  # dates and times count too
_MOST_ABOVE = 30  # rows above the data


@dataclass(frozen=True)
class Row:
    number: int  # of its first line, from 1
    cells: list[str]  # stripped

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    header: Row | None
    first_row: int  # where the data starts
    warnings: list[str]


def find(rows: Sequence[Row], options: ReadOptions, expected: Collection[str]) -> Layout:
    """`expected` has names that the header should have, if any are known."""
    if not (filled := [row for row in rows if row.filled]):
        raise InvalidInputError("The file is empty.")
    warnings = []
    if options.header_row is None:
        header = _with_names(filled, expected) or _guess(filled, options.first_row is None)
        start = header or _first_of_data(filled)
        if header is None:
            warnings.append(
                "The first row looks like data, so the columns are named column_1, column_2 and so "
                "on. If it is the header, set header_row."
            )
        if start is not filled[0]:
            warnings.append(f"Skipped what stands above row {start.number}, as a title.")
    else:
        header, start = (
            next((row for row in filled if row.number == options.header_row), None),
            filled[0],
        )
        if options.header_row and header is None:
            raise InvalidInputError(f"header_row: row {options.header_row} is empty.")
    if header is None:
        return Layout(None, options.first_row or start.number, warnings)
    after = next((row.number for row in rows if row.number > header.number), None)
    if after is None:
        raise InvalidInputError("The file has a header but no rows.")
    return Layout(header, max(after, options.first_row or 0), warnings)


def _with_names(rows: Sequence[Row], names: Collection[str]) -> Row | None:
    wanted = {name.casefold() for name in names}
    found = (row for row in rows[:_MOST_ABOVE] if wanted <= {*map(str.casefold, row.cells)})
    return next(found, None) if wanted else None


def _guess(rows: Sequence[Row], refuses_units: bool) -> Row | None:
    """The header is the fullest row that has words where the rows below it have numerals."""
    numeric = _numeric_places(rows[max(1, min(_MOST_ABOVE, len(rows) // 2)) :])
    first = _fullest(rows[:_MOST_ABOVE], at_least=0.5)
    if not numeric:
        return _fullest([first, *rows[rows.index(first) + 1 :][:1]], at_least=0.75)

    def words(row: Row) -> list[bool]:
        return [not _is_numeral(cell) for cell in _at(row, numeric)]

    above: list[Row] = []
    for row in rows[rows.index(first) : _MOST_ABOVE]:
        if 2 * sum(words(row)) < len(words(row)) or (above and not any(words(row))):
            break
        above.append(row)
    if not above:
        return first if any(words(first)) or _counts_up(first.cells) else None
    header = _fullest(above, at_least=0.9)
    units = [row for row in above[above.index(header) + 1 :] if all(words(row))]
    if refuses_units and units and len(words(units[0])) > 1:
        raise InvalidInputError(
            f"Row {units[0].number} has words in the number columns, like the header in row "
            f"{header.number}. If it has units or notes, set first_row to where the data starts. "
            "If it is the real header, set header_row."
        )
    return header


def _first_of_data(rows: Sequence[Row]) -> Row:
    """A row with many gaps is still no title, if it has a numeral in it."""
    full = _fullest(rows[:_MOST_ABOVE], at_least=0.5)
    return next(row for row in rows if row is full or any(map(_is_numeral, row.cells)))


def _fullest(rows: Sequence[Row], at_least: float) -> Row:
    """The first row that has over this share of the most cells. An index column has no name."""
    counts = [row.filled + (row.cells[0] == "" and row.cells[-1] != "") for row in rows]
    most = max(row.filled for row in rows)
    is_full = (count > at_least * most or count == most - 1 > 1 for count in counts)
    return next(row for row, full in zip(rows, is_full, strict=True) if full)


def _numeric_places(rows: Sequence[Row]) -> list[int]:
    places = []
    for place in range(max((len(row.cells) for row in rows), default=0)):
        numerals = [_is_numeral(cell) for row in rows[:50] for cell in _at(row, [place])]
        if numerals and sum(numerals) >= 0.8 * len(numerals):
            places.append(place)
    return places


def _at(row: Row, places: Sequence[int]) -> list[str]:
    cells = (row.cells[place] for place in places if place < len(row.cells))
    return [cell for cell in cells if cell and cell.lower() not in MISSING_MARKS]


def _is_numeral(cell: str) -> bool:
    return _NUMERAL.fullmatch(cell) is not None or cell.lower().lstrip("+-") in ("inf", "infinity")


def _counts_up(cells: Sequence[str]) -> bool:
    """As the names that pandas gives do, or years."""
    numerals = [cell for cell in cells if _is_numeral(cell)]
    if len(numerals) < 2 or not all(re.fullmatch(r"[0-9]{1,4}", cell) for cell in numerals):
        return False
    return int(numerals[0]) in (0, *range(1800, 2200)) and all(
        int(b) == int(a) + 1 for a, b in pairwise(numerals)
    )
