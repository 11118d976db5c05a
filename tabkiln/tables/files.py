"""Reads CSV and Parquet files, gzipped or not, as tidy text cells."""

import csv
import gzip
import re
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import polars as pl
from polars.exceptions import PanicException, PolarsError

from tabkiln.errors import InvalidInputError, TooLargeError, listed, quoted
from tabkiln.specs import MAX_COLUMNS
from tabkiln.tables.table import FrameTable, tidy

SEPARATORS = ",;\t|"
_HEADER_FIRST = "If a title or a note stands above the column names, remove it."


@dataclass(frozen=True)
class Conversion:
    path: Path
    format: Literal["csv", "parquet"]
    # Columns that the file itself declares to be text: a label "7" there is not the number 7.
    declared_text: frozenset[str] = frozenset()
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def table(self) -> FrameTable:
        return open_table(self.path)


def convert(source: Path, max_bytes: int, separator: str | None = None) -> Conversion:
    """Write the file's cells as Parquet in the file's folder, which is scratch space."""
    if _starts_with(source, b"\x1f\x8b"):
        source = _inflate(source, max_bytes)
    destination = source.with_name("cells.parquet")
    if _starts_with(source, b"PAR1"):
        conversion = _convert_parquet(source, destination)
    else:
        conversion = _convert_csv(source, destination, separator)
    if conversion.table.rows == 0:
        raise InvalidInputError("The file has a header but no rows.")
    return conversion


def open_table(path: Path) -> FrameTable:
    return FrameTable(pl.scan_parquet(path, glob=False))


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _inflate(source: Path, max_bytes: int) -> Path:
    # polars would inflate it too, but with no cap.
    inflated = source.with_name("inflated")
    try:
        with gzip.open(source) as packed, inflated.open("wb") as file:
            while chunk := packed.read(1 << 20):
                if file.tell() + len(chunk) > max_bytes:
                    raise TooLargeError(f"The file inflates past the limit of {max_bytes:,} bytes.")
                file.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError(f"The gzip file is damaged or cut short: {error}.") from error
    return inflated


def _convert_parquet(source: Path, destination: Path) -> Conversion:
    try:
        frame = pl.scan_parquet(source, glob=False)
        schema = frame.collect_schema()
        names = _column_names(schema.names())
        texts = [_as_text(place, *column) for place, column in enumerate(schema.items())]
        _tidy_columns(frame, texts, names).sink_parquet(destination)
    except (PolarsError, PanicException) as error:
        cause = quoted(str(error).partition("\n")[0])
        raise InvalidInputError(f"The Parquet file cannot be read: {cause}.") from error
    declared = (pl.String, pl.Categorical, pl.Enum)
    text = (name for name, dtype in zip(names, schema.dtypes(), strict=True) if dtype in declared)
    return Conversion(destination, "parquet", frozenset(text))


def _as_text(place: int, name: str, dtype: pl.DataType) -> pl.Expr:
    cells = pl.nth(place)
    if dtype.is_nested():
        raise InvalidInputError(f"Column {quoted(name)} holds {dtype}, not one value a cell.")
    if dtype.is_float():
        cells = cells.fill_nan(None)
    elif dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    return cells.cast(pl.String)


def _convert_csv(source: Path, destination: Path, separator: str | None) -> Conversion:
    blank_lines, header = _find_header(source)
    separator = separator or max(SEPARATORS, key=re.sub('"[^"]*"', "", header).count)
    try:
        # The header is read as a row, because polars would rename a repeated name.
        frame = pl.scan_csv(
            source,
            has_header=False,
            infer_schema=False,
            separator=separator,
            skip_lines=blank_lines,
            glob=False,
        )
        first_row = list(frame.head(1).collect().row(0))
        if len(first_row) > 2 and not any(first_row[1:]):
            raise InvalidInputError(f"Line {blank_lines + 1} has one name. {_HEADER_FIRST}")
        names = _column_names(first_row)
        cells = _tidy_columns(frame.slice(1), [pl.nth(i) for i in range(len(names))], names)
        cells.sink_parquet(destination)
    except (PolarsError, PanicException) as error:
        raise InvalidInputError(_find_fault(source, separator)) from error
    return _without_empty_rows(destination)


def _find_header(source: Path) -> tuple[int, str]:
    with source.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(iter(lambda: file.readline(1 << 20), "")):
            if "\0" in line or "\r" in line.rstrip():
                raise InvalidInputError(
                    "The file is neither Parquet nor CSV in UTF-8 with LF or CRLF line ends."
                )
            if line.strip().strip(SEPARATORS):
                return number, line
    raise InvalidInputError("The file is empty.")


def _find_fault(source: Path, separator: str) -> str:
    """polars is quick but does not say where a file is broken, so read it again slowly."""
    with source.open("rb") as file:
        reader = csv.reader(
            (line.decode("utf-8-sig") for line in file), delimiter=separator, strict=True
        )
        width, line = 0, 1
        try:
            for row in reader:
                width = width or len(row)
                if len(row) > width:
                    fault = f"Line {line} has {len(row)} cells, but the header has {width}."
                    return fault if width > 2 else f"{fault} {_HEADER_FIRST}"
                line = reader.line_num + 1
        except UnicodeDecodeError:
            return f"Line {reader.line_num + 1} is not UTF-8 text. Save the file as UTF-8."
        except csv.Error:
            return f"Line {line} has a quote that is unclosed or out of place."
    return 'The CSV has a quote out of place. Quote such a cell, and write each " in it twice.'


def _column_names(header: list[str] | list[str | None]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise TooLargeError(f"The file has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [(name or "").strip() or f"column_{i}" for i, name in enumerate(header, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(f"The header repeats the column names {listed(repeated)}.")
    return names


def _tidy_columns(frame: pl.LazyFrame, texts: list[pl.Expr], names: list[str]) -> pl.LazyFrame:
    return frame.select(tidy(text).alias(name) for text, name in zip(texts, names, strict=True))


def _without_empty_rows(path: Path) -> Conversion:
    table = open_table(path)
    filled = pl.any_horizontal(pl.all().is_not_null())
    if len(table.names) == 1:
        # Here a blank line is how a missing value is written, so only the trailing ones go.
        filled = filled.reverse().cum_max().reverse()
    empty = table.frame.select((~filled).sum()).collect().item()
    if not empty:
        return Conversion(path, "csv")
    kept = path.with_name("filled.parquet")
    table.frame.filter(filled).sink_parquet(kept)
    kept.replace(path)
    return Conversion(path, "csv", warnings=[f"Skipped {empty:,} empty rows."])
