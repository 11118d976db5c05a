"""Tells a file's format from its content, reads it, and tidies what was read."""

import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl
from polars.exceptions import PanicException, PolarsError

from tabkiln.errors import InvalidInputError, is_disk_full, listed, quoted
from tabkiln.reading import columnar, delimited, numerals, records, workbooks
from tabkiln.reading.options import Limits, Reading, ReadOptions
from tabkiln.reading.source import Cells, Source
from tabkiln.reading.text import as_utf8
from tabkiln.tables.gaps import Gaps
from tabkiln.tables.table import FrameTable, tidy
from tabkiln.tables.values import MISSING_MARKS

_COLUMNAR: dict[bytes, columnar.Kind] = {
    b"PAR1": "parquet",
    b"ARRO": "arrow file",
    b"\xff\xff\xff\xff": "arrow stream",
}
_NUMERAL = re.compile(r"[+-]?[.,]?[0-9][0-9.,'\s\u2019]*([eE][+-]?[0-9]+)?")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|suma|summe|gesamt|合计|总计|合計):?")
_TRIAL_ROWS = 20
# A second gzip, zstd, an old .xls, and zlib at three levels.
_UNREADABLE = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0", b"x\x9c", b"x\xda", b"x\x01")


@dataclass(frozen=True)
class ReadFile:
    table: FrameTable
    reading: Reading
    declared_text: set[str]
    warnings: list[str]


def read(
    source: Source, options: ReadOptions, limits: Limits, expected: Collection[str] = ()
) -> ReadFile:
    """`expected` has the names of columns that the file should have, if any are known."""
    if source.head(2) == b"\x1f\x8b":
        source = _inflated(source, limits.bytes)
    cells = None
    try:
        cells = _cells(source, options, limits, expected)
        limits.check(0, len(cells.header))
        names = _names(cells.header)
        tidied = cells.frame.select(tidy(pl.all()).name.keep())
        table = source.keep(tidied.rename(dict(zip(tidied.collect_schema(), names, strict=True))))
    except (PolarsError, PanicException, OSError) as error:
        if is_disk_full(error) or getattr(error, "errno", None):
            raise  # the disk's fault, and not the file's
        cause = quoted(str(error).partition("\n")[0])
        fault = cells and cells.find_fault and cells.find_fault()
        raise InvalidInputError(
            fault or f"The Parquet or Arrow file cannot be read: {cause}."
        ) from error
    limits.check(table.rows, len(names))
    declared = {names[place] for place in cells.declared_text}
    table = _cleaned(source, table, cells, options)
    if table.rows == 0:
        raise InvalidInputError("The file has a header but no rows.")
    if cells.reading.format in ("csv", "xlsx") and _ends_in_totals(table):
        cells.warnings.append("Left out the last row, which holds totals.")
        table = source.keep(table.frame.head(table.rows - 1))
    return ReadFile(table, cells.reading, declared, cells.warnings)


def _inflated(source: Source, most: int) -> Source:
    # polars would inflate it too, but with no cap.
    try:
        with source.open() as packed, gzip.open(packed) as file:
            source = source.rewritten(iter(lambda: file.read(1 << 20), b""), most)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError(f"The gzip file is damaged or cut short: {error}.") from error
    return source


def _cells(
    source: Source, options: ReadOptions, limits: Limits, expected: Collection[str]
) -> Cells:
    magic = source.head(8)
    if (kind := _COLUMNAR.get(magic[:4])) and not magic.decode("latin-1").isprintable():
        return columnar.read(source, kind, limits)
    if magic.startswith(b"PK\x03\x04"):
        return workbooks.read(source, options, expected, limits.bytes)
    if magic.startswith(_UNREADABLE):
        raise InvalidInputError("The file is an old .xls, or is compressed other than by one gzip.")
    source, encoding = as_utf8(source, options.encoding, limits)
    if records.LOOKS_LIKE_JSON.match(source.head(1000)):
        cells = records.read(source, limits)
    else:
        cells = delimited.read(source, options, expected)
    cells.reading.encoding = encoding
    return cells


def _names(header: list[str | None]) -> list[str]:
    names = [(name or "").strip() or f"column_{i}" for i, name in enumerate(header, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(f"The header repeats the column names {listed(repeated)}.")
    return names


def _cleaned(source: Source, table: FrameTable, cells: Cells, options: ReadOptions) -> FrameTable:
    """Most files need nothing done, and are then not written again."""
    columns = {name: pl.nth(place) for place, name in enumerate(table.names)}
    changed: dict[str, pl.Expr] = {}
    unwanted, filled = [], None
    if cells.reading.format in ("csv", "xlsx"):
        unwanted, filled = _unwanted_columns(table, cells), _filled_rows(table, cells)
    if cells.reading.format == "csv":
        marks, cells.reading.decimal = numerals.settle(
            _fits(table, options, cells), options.decimal, cells.reading.separator
        )
        changed = {name: numerals.rewritten(columns[name], mark) for name, mark in marks.items()}
    if options.missing:
        gaps, cells.reading.missing = Gaps(options.missing), options.missing
        changed = {name: gaps.blanked(x) for name, x in (columns | changed).items()}
    if not (changed or unwanted or filled is not None):
        return table
    frame = table.frame if filled is None else table.frame.filter(filled)
    kept = (x.alias(name) for name, x in (columns | changed).items() if name not in unwanted)
    return source.keep(frame.select(kept))


def _unwanted_columns(table: FrameTable, cells: Cells) -> list[str]:
    """Those with no name that are empty, or that come first and only number the rows."""
    unnamed = [name for name, given in zip(table.names, cells.header, strict=True) if not given]
    unwanted = [name for name in unnamed if table.null_counts[name] == table.rows]
    if cells.header[0] is None and any(cells.header) and table.names[0] not in unwanted:
        numbers = table.cells(table.names[:1]).drop_nulls().cast(pl.Int64, strict=False)
        if not numbers.null_count() and (numbers.diff().drop_nulls() > 0).all():
            cells.warnings.append(
                "Left out the first column, which has no name and numbers the rows."
            )
            unwanted.append(table.names[0])
    return unwanted


def _filled_rows(table: FrameTable, cells: Cells) -> pl.Expr | None:
    if not all(table.null_counts.values()):
        return None
    filled = pl.any_horizontal(pl.all().is_not_null())
    if len(table.names) == 1:
        # Here a blank line is how a missing value is written, so only the trailing ones go.
        filled = filled.reverse().cum_max().reverse()
    if not (empty := table.frame.select((~filled).sum()).collect().item()):
        return None
    cells.warnings.append(f"Skipped {empty:,} empty rows.")
    return filled


def _ends_in_totals(table: FrameTable) -> bool:
    """The row must say so, and some column must add up to it."""
    if table.rows < 3 or not any(
        map(_TOTAL.fullmatch, filter(None, last := table.some_rows(-1, 1)[0]))
    ):
        return False
    names = [
        name for name, text in zip(table.names, last, strict=True) if _NUMERAL.fullmatch(text or "")
    ]
    columns = (
        cells.cast(pl.Float64, strict=False).fill_null(0) for _, cells in table.columns(names)
    )
    return any(x[-1] and math.isclose(x[:-1].sum(), x[-1], rel_tol=1e-3) for x in columns)


def _fits(table: FrameTable, options: ReadOptions, cells: Cells) -> dict[str, numerals.Fit]:
    """Of every column that may hold numbers, unless none of them has anything to rewrite."""
    head = zip(*table.some_rows(0, _TRIAL_ROWS), strict=True)
    places = [place for place, texts in enumerate(head) if all(map(_may_be_a_number, texts))]
    points_may_group = options.decimal == "," or cells.reading.separator == ";"
    signs = "".join([",", *numerals.SPACERS]) + "." * points_may_group
    has_sign = pl.any_horizontal(pl.nth(places).str.contains(f"[{signs}]").any())
    if not places or not table.frame.select(has_sign).collect(engine="streaming").item():
        return {}
    return {
        name: numerals.fit(texts) for name, texts in table.columns([table.names[i] for i in places])
    }


def _may_be_a_number(text: str | None) -> bool:
    return not text or text.lower() in MISSING_MARKS or _NUMERAL.fullmatch(text) is not None
