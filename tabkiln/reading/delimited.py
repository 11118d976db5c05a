"""CSV and its relatives. The csv module looks at the first rows, and polars reads them all."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import polars as pl

from tabkiln.errors import InvalidInputError
from tabkiln.reading import layout
from tabkiln.reading.layout import Row
from tabkiln.reading.options import Reading, ReadOptions
from tabkiln.reading.source import Cells, Source

# On a tie the earlier wins: commas are also found within numbers and text.
_SEPARATORS = "\t;|,"
_HEAD_BYTES, _HEAD_ROWS = 1 << 20, 60
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])')
_DECIMAL_COMMA = re.compile(r"\s*([+-]?[0-9.]+(,[0-9]+)?)?\s*")

csv.field_size_limit(_HEAD_BYTES)


def read(source: Source, options: ReadOptions, expected: Collection[str]) -> Cells:
    head = source.head(_HEAD_BYTES)
    text = head.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InvalidInputError(
            "The file is not a table that can be read. If it is UTF-16 text, give its `encoding`."
        )
    line_end = "\r" if "\r" in text and "\n" not in re.sub('"[^"]*"', "", text[:65_536]) else "\n"
    declared = _DECLARATION.match(text)
    lines = io.StringIO(text[declared.end() :] if declared else text, newline=line_end).readlines()
    if len(head) == _HEAD_BYTES:
        del lines[-1:]
    wanted = _HEAD_ROWS + max(options.header_row or 0, options.first_row or 0)
    separator = options.separator or (declared and declared[1]) or likeliest_separator(lines)
    rows = list(islice(_rows(lines, separator), wanted))
    if not separator.isascii() or separator == '"' or (len(head) == _HEAD_BYTES and len(rows) < 2):
        raise InvalidInputError("The file's first lines are too long, or have no usable separator.")
    found = layout.find(rows, options, expected)
    data = [row for row in rows if row.number >= found.first_row and row.filled]
    if not (header := _header(found.header, data)):
        raise InvalidInputError("The file has no rows.")
    frame = pl.scan_csv(
        source.content,
        has_header=False,
        schema={str(place): pl.String for place in range(len(header))},
        separator=separator,
        eol_char=line_end,
        skip_lines=data[0].number - 1 if data else found.first_row - 1,
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )
    number = found.header.number if found.header else 0
    fault = partial(_find_fault, source, separator, line_end, found.first_row, len(header))
    reading = Reading(format="csv", separator=separator, header_row=number)
    return Cells(frame, header, reading, warnings=found.warnings, find_fault=fault)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader, number = csv.reader(lines, delimiter=separator), 1
    with suppress(csv.Error):  # which reading the whole file will meet, and explain
        for cells in reader:
            yield Row(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1


def likeliest_separator(lines: list[str]) -> str:
    is_one_name = bool(lines) and not any(separator in lines[0] for separator in _SEPARATORS)
    if is_one_name and all(map(_DECIMAL_COMMA.fullmatch, lines[1:_HEAD_ROWS])):
        return ";"  # there is one column, and its commas are in numbers
    scores = {separator: _evenness(lines, separator) for separator in _SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _evenness(lines: list[str], separator: str) -> int:
    """How many of the first rows it cuts into the same number of cells."""
    if not any(separator in line for line in lines[:_HEAD_ROWS]):
        return 0
    widths = [len(row.cells) for row in islice(_rows(lines, separator), _HEAD_ROWS) if row.filled]
    alike = max(Counter(width for width in widths if width > 1).values(), default=0)
    if alike and widths[0] > 1:
        return alike + 1
    # The first row is then a title, unless the separator is only a part of some cells.
    return alike if alike > widths.count(1) else 0


def _header(row: Row | None, data: list[Row]) -> list[str | None]:
    """As wide as the rows are, where they only end in separators or start with R's row names."""
    widest = max((len(each.cells) for each in data), default=0)
    if row is None:
        return [None] * widest
    names: list[str | None] = [cell or None for cell in row.cells]
    if not any(cell for each in data for cell in each.cells[len(names) :]):
        return names + [None] * (widest - len(names))
    firsts = {each.cells[0] for each in data if len(each.cells) == len(names) + 1}
    return [None, *names] if len(firsts) == len(data) > 1 and len(names) > 1 else names


def _find_fault(source: Source, separator: str, line_end: str, first_row: int, width: int) -> str:
    """polars is quick but does not say where a file is broken, so read it again slowly."""
    with io.TextIOWrapper(source.open(), "utf-8-sig", "surrogateescape", line_end) as file:
        reader = csv.reader(islice(file, first_row - 1, None), delimiter=separator, strict=True)
        line, stray = first_row, None
        try:
            for row in reader:
                if "".join(row).encode().count(b'"') % 2:
                    stray = stray or line
                if len(row) > width:
                    return f"Line {line} has {len(row)} cells, but the header has {width}."
                line = first_row + reader.line_num
        except UnicodeEncodeError:
            return f"Line {line} is not in the same encoding as the lines before it."
        except csv.Error:
            return f"Line {line} has a quote that is unclosed or out of place."
    where = f"Line {stray}" if stray else "The file"
    return f'{where} has a quote out of place. Quote such a cell, and write each " in it twice.'
