"""JSON: an array of rows, an object with them under `rows`, or a row on each line."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import polars as pl
from pydantic_core import from_json

from tabkiln.errors import BadRowError, InvalidInputError, TooLargeError
from tabkiln.reading.options import Limits, Reading
from tabkiln.reading.source import Cells, Source
from tabkiln.tables.table import RecordTable

LOOKS_LIKE_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*(\]|\{\s*["}])|\{\s*["}])')
_ROW_A_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\n]*\}[ \r]*\n\s*\{")
_MOST_BYTES = 256 << 20  # unless it has a row on each line, since it is parsed whole
_MOST_CONTAINERS = 5_000_000  # an empty one takes thirty times its text in memory
_PIECE_BYTES = 1 << 18
_BATCH_ROWS = 2000
_OPENING = re.compile(rb'\s*(\{\s*"\w+"\s*:\s*)?\[')
_BETWEEN_ROWS = re.compile(rb"\}\s*(,)\s*\{")


def parse(body: bytes, pause: Callable[[], None] = lambda: None) -> Any:
    """A JSON document. A long array of objects at its start is parsed in pieces.

    The parser holds the GIL, so one call for a large body would stall every other request.
    """
    body = body.removeprefix(b"\xef\xbb\xbf")
    if len(body) > _MOST_CONTAINERS and body.count(b"{") + body.count(b"[") > _MOST_CONTAINERS:
        raise TooLargeError(f"JSON is limited to {_MOST_CONTAINERS:,} rows, objects and arrays.")
    if len(body) <= 4 * _PIECE_BYTES or not (opening := _OPENING.match(body)):
        return _parse(body)
    rows, start, search = [], opening.end(), opening.end() + _PIECE_BYTES
    # A cut within a text or a nested value leaves a piece that does not parse, so none goes unseen.
    while search < start + 8 * _PIECE_BYTES and (cut := _BETWEEN_ROWS.search(body, search)):
        try:
            rows += from_json(b"[%b]" % body[start : cut.start(1)], cache_strings="keys")
            start = cut.end(1)
        except ValueError:
            pass
        search = cut.end(1) + _PIECE_BYTES
        pause()
    try:
        rest = from_json(opening[0] + body[start:])
    except ValueError:
        return _parse(body)  # for the true place of the fault
    first = next(iter(rest.values())) if opening[1] else rest
    if not isinstance(first, list):
        return _parse(body)
    first[:0] = rows
    return rest


def _parse(text: bytes, where: str = "The body") -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        raise InvalidInputError(f"{where} is not valid JSON: {error}.") from None


def read(source: Source, limits: Limits) -> Cells:
    with source.open() as file:
        if _ROW_A_LINE.match(source.head(1 << 20)):
            return _cells(_lines(file), Reading(format="jsonl"), limits)
        if len(body := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise TooLargeError(f"JSON is limited to {_MOST_BYTES:,} bytes. JSON Lines is not.")
    document = parse(body)
    rows = document.get("rows", [document]) if isinstance(document, dict) else document
    return _cells(rows if isinstance(rows, list) else [document], Reading(format="json"), limits)


def is_a_file_of_rows(body: bytes) -> bool:
    """As against a request, which is one object."""
    head = body[:65_536]
    return head.lstrip().startswith(b"[") or (b"\n" in head and _ROW_A_LINE.match(head) is not None)


def _lines(file: BinaryIO) -> Iterator[Any]:
    for number, line in enumerate(file, start=1):
        if line.strip():
            yield _parse(line.removeprefix(b"\xef\xbb\xbf"), f"Line {number}")


def _cells(rows: Iterable[Any], reading: Reading, limits: Limits) -> Cells:
    """A key that a row lacks is a missing value."""
    places: dict[str, int] = {}
    frames, declared, count, rows = [], set(), 0, iter(rows)
    while batch := list(islice(rows, _BATCH_ROWS)):
        for number, row in enumerate(batch, start=count + 1):
            if not isinstance(row, dict):
                raise BadRowError(number, " is not an object of columns and values.")
        blank = dict.fromkeys(chain.from_iterable(batch))
        for name in blank:
            places.setdefault(name, len(places))
        limits.check(count + len(batch), len(places))
        table = RecordTable([row if len(row) == len(blank) else blank | row for row in batch])
        try:
            texts = dict(zip((str(places[n]) for n in blank), table.texts([*blank]), strict=True))
        except BadRowError as error:
            raise error.after(count) from None
        declared |= {places[name] for row in batch for name, x in row.items() if type(x) is str}
        frames.append(pl.DataFrame(texts, dict.fromkeys(texts, pl.String)))
        count += len(batch)
    if not places:
        raise InvalidInputError("The file has no rows.")
    return Cells(pl.concat(frames, how="diagonal").lazy(), [*places], reading, declared)
