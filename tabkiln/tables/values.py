"""What the text of a cell means under each column type."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import polars as pl

from tabkiln.errors import BadRowError, quoted

ValueType = Literal["number", "boolean", "datetime"]

# These mean "missing" only among numbers, booleans and dates. As a category, NA is Namibia.
MISSING_MARKS = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]

_TIMES = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
ISO_FORMATS = [
    "%Y-%m-%d",
    *(
        f"%Y-%m-%d{gap}{time}{zone}"
        for zone in ("", "%#z")
        for time in ("%H:%M:%S%.f", "%H:%M")
        for gap in " T"
    ),
]
_CLEAR_DAYS = [
    *(
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y-%m-%d",
        "%Y年%m月%d日",
        "%d %B %Y",
        "%B %d, %Y",
        "%B %d %Y",
        "%d-%b-%Y",
    ),
    *("%d-%b-%y", "%A, %B %d, %Y", "%A, %d %B %Y"),
]
_UNCLEAR_DAYS = [
    day
    for year in ("%Y", "%y")
    for day in (f"%d/%m/{year}", f"%m/%d/{year}", f"%d-%m-{year}", f"%m-%d-{year}", f"%d.%m.{year}")
]
_CLEAR_FORMATS = ISO_FORMATS + [day + time for time in _TIMES for day in _CLEAR_DAYS]
# A column keeps to one order of day and month. What cannot be misread is understood in any column.
DATE_STYLES: dict[str, list[str]] = {"iso": _CLEAR_FORMATS} | {
    day: [day + time for time in _TIMES] + _CLEAR_FORMATS for day in _UNCLEAR_DAYS
}

TRIAL_CELLS = 100
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,2})?")
_NOUNS = {"number": "a number", "boolean": "true or false", "datetime": "a date like the others"}


def parse(cells: pl.Series, kind: ValueType, date_style: str = "iso") -> pl.Series:
    """The cells' values, with null for whatever is missing or not understood."""
    if kind == "number":
        return cells.cast(pl.Float64, strict=False)
    if kind == "boolean":
        return cells.str.to_lowercase().replace_strict(
            _BOOLEANS, default=None, return_dtype=pl.Boolean
        )
    return _parse_dates(cells, DATE_STYLES[date_style])


def _parse_dates(cells: pl.Series, formats: list[str]) -> pl.Series:
    dates = pl.Series(cells.name, dtype=pl.Datetime("us")).extend_constant(None, len(cells))
    for date_format in formats:
        if dates.null_count() == cells.null_count():
            break
        more = cells.str.to_datetime(date_format, time_unit="us", strict=False)
        more = more.dt.replace_time_zone(None)
        # %Y also takes "20" or "1", which would make a date of any code such as 1-2-3.
        dates = dates.zip_with(dates.is_not_null() | (more.dt.year() < 1000), more)
    return dates


def misfits(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The places of the cells that are neither understood nor a mark for "missing"."""
    if values.null_count() == cells.null_count():
        return pl.Series(dtype=pl.UInt32)
    places = (values.is_null() & cells.is_not_null()).arg_true()
    return places.filter(~cells.gather(places).str.to_lowercase().is_in(MISSING_MARKS))


def read(
    cells: pl.Series, names: Sequence[str], kind: ValueType, date_style: str = "iso"
) -> pl.Series:
    """The values of the named columns, laid end to end; a cell that has none is an error."""
    values = parse(cells, kind, date_style)
    if len(bad := misfits(cells, values)):
        column, row = divmod(bad[0], len(cells) // len(names))
        cause = f"{quoted(cells[bad[0]])} is not {_NOUNS[kind]}."
        # With no order of day and month to keep to, the cells may show their own.
        if kind == "datetime" and date_style == "iso" and (found := date_readings(cells)):
            if agree(found):
                return next(iter(found.values()))
            cause = (
                f"{quoted(cells[bad[0]])} could be day first or month first. Write it year first."
            )
        raise BadRowError(row + 1, f", column {quoted(names[column])}: {cause}")
    return values


def parse_all(cells: pl.Series, kind: ValueType, date_style: str = "iso") -> pl.Series | None:
    """The values, if every cell has one or is missing. A few cells rule out most types cheaply."""
    for part in (cells.drop_nulls().head(TRIAL_CELLS), cells):
        parsed = parse(part, kind, date_style)
        if len(misfits(part, parsed)):
            return None
    return parsed


def date_readings(cells: pl.Series) -> dict[str, pl.Series]:
    """By each style that fits all the cells."""
    readings = {}
    for style in DATE_STYLES:
        if (dates := parse_all(cells, "datetime", style)) is not None:
            readings[style] = dates
            if style == "iso":
                break
    return readings


def agree(readings: dict[str, pl.Series]) -> bool:
    return all(a.equals(b) for a, b in pairwise(readings.values()))


def unguarded(text: str) -> str:
    """Without the apostrophe that our CSV puts before what a spreadsheet would run."""
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def loose(text: str) -> str:
    """One spelling for 1, 1.0 and 1e0, or for Yes and yes. 01 stays apart from 1."""
    text = unguarded(text)
    # A file's 1,5 is read as 1.5 if its whole column allows it, which may be by chance.
    if not _PLAIN_NUMBER.fullmatch(number := text.replace(",", ".")):
        return unicodedata.normalize("NFC", text).casefold()
    digits = f"{Decimal(number):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
