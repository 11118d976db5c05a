"""Rows from any source, as lines of NDJSON that know their places in that source."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from tabkiln.client import reading
from tabkiln.client.tables import as_file, as_frame, as_rows
from tabkiln.client.values import as_json
from tabkiln.errors import BadRowError, InvalidInputError, listed
from tabkiln.reading.delimited import likeliest_separator
from tabkiln.resources import Dataset

_SLICE_CELLS = 100_000
_LONGEST_READ = 2 << 20  # past the server's limit on a line, so that it is refused and not split

Retype = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Lines:
    """Each line has its end, and none is blank, so the server counts them as we do."""

    numbered: Iterable[tuple[int, bytes]]
    total: int | None = None  # if known, they are all at hand and none has to be waited for
    is_pipe: bool = False
    suits_any_thread: bool = False

    def fault(self, place: int, cause: str) -> InvalidInputError:
        return (
            InvalidInputError(f"Line {place}{cause}") if self.is_pipe else BadRowError(place, cause)
        )


@contextmanager
def of(rows: object, retype: Retype | None = None) -> Iterator[Lines]:
    """`retype` is for the rows of a file or of piped CSV, whose cells are all text."""
    if (at_hand := as_rows(rows)) is not None:
        yield _of_rows(at_hand, len(at_hand))
    elif (frame := as_frame(rows)) is not None:
        yield _of_frame(frame)
    elif isinstance(rows, io.TextIOBase):
        raise InvalidInputError("Open the file in binary mode, or give its path.")
    elif isinstance(rows, io.IOBase):
        yield _of_pipe(rows, retype or dict)
    elif isinstance(rows, Iterable) and not isinstance(rows, str | bytes | Dataset):
        yield _of_rows(rows)
    else:
        with reading.cells(as_file(rows)) as table:
            slices = (part.frame.collect() for part in table.slices())
            records = chain.from_iterable(map(pl.DataFrame.to_dicts, slices))
            yield (
                _of_rows(map(retype, records), table.rows)
                if retype
                else _of_slices(slices, table.rows)
            )


def _of_rows(rows: Iterable[Any], total: int | None = None) -> Lines:
    return Lines((_line(*each) for each in enumerate(rows, start=1)), total=total)


def _line(place: int, row: object) -> tuple[int, bytes]:
    if not isinstance(row, dict | Mapping):
        raise BadRowError(place, f" is {type(row).__name__}, and not a dict of columns and values.")
    try:
        return place, as_json(row) + b"\n"
    except InvalidInputError as error:
        raise BadRowError(place, f" is refused. {error}") from None


def _of_frame(frame: pl.DataFrame) -> Lines:
    if {*map(type, frame.dtypes)} & {pl.Duration, pl.Binary}:  # as an upload reads them
        seconds = pl.col(pl.Duration).dt.total_seconds(fractional=True)
        frame = frame.with_columns(seconds, pl.col(pl.Binary).cast(pl.String, strict=False))
    return _of_slices(frame.iter_slices(_SLICE_CELLS // (frame.width or 1)), frame.height)


def _of_slices(slices: Iterable[pl.DataFrame], rows: int) -> Lines:
    lines = chain.from_iterable(map(_written, slices))
    return Lines(enumerate(lines, start=1), total=rows)


def _written(frame: pl.DataFrame) -> list[bytes]:
    frame.write_ndjson(buffer := io.BytesIO())
    return buffer.getvalue().splitlines(keepends=True)


def _of_pipe(pipe: io.IOBase, retype: Retype) -> Lines:
    """NDJSON or CSV in UTF-8, with each line passed on as it arrives."""
    if isinstance(pipe, io.RawIOBase):  # which, having no lock, can be closed while it is read
        return Lines(_piped(_unbuffered(pipe), retype), is_pipe=True, suits_any_thread=True)
    return Lines(_piped(iter(partial(pipe.readline, _LONGEST_READ), b""), retype), is_pipe=True)


def _unbuffered(pipe: io.RawIOBase) -> Iterator[bytes]:
    rest = b""
    while piece := pipe.read(1 << 16):
        *whole, rest = (rest + piece).split(b"\n")
        yield from (line + b"\n" for line in whole)
        if len(rest) > _LONGEST_READ:
            break
    yield rest


def _piped(lines: Iterator[bytes], retype: Retype) -> Iterator[tuple[int, bytes]]:
    numbered = enumerate(lines, start=1)
    for place, line in numbered:
        if not (first := line.removeprefix(b"\xef\xbb\xbf")).strip():
            continue
        every = chain([(place, first)], numbered)
        if first.lstrip().startswith(b"{"):
            yield from ((n, text.rstrip(b"\n") + b"\n") for n, text in every if text.strip())
        else:
            rows = _delimited((_decoded(*each) for each in every), place)
            yield from (_line(number, retype(row)) for number, row in rows)


def _decoded(place: int, line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise InvalidInputError(
            f"Line {place} is not UTF-8. A pipe takes NDJSON or CSV in UTF-8; "
            "give any other file by its name."
        ) from None


def _delimited(texts: Iterator[str], start: int) -> Iterator[tuple[int, dict[str, Any]]]:
    head = next(texts)
    reader = csv.reader(chain([head], texts), delimiter=likeliest_separator([head]), strict=True)
    place = start
    try:
        names = [name.strip() for name in next(reader)]
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise InvalidInputError(f"The header repeats the column names {listed(repeated)}.")
        blank, place = dict.fromkeys(names), start + reader.line_num
        for cells in reader:
            if any(cells[len(names) :]):
                raise InvalidInputError(
                    f"Line {place} has {len(cells)} cells, but the header has {len(names)}."
                )
            if "".join(cells).strip():
                yield place, blank | dict(zip(names, cells, strict=False))
            place = start + reader.line_num
    except csv.Error as error:
        raise InvalidInputError(f"Line {place} is not valid CSV: {error}.") from None
