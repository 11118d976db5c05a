"""Rows from any source, as lines of NDJSON that know their places in that source."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from tabkiln.client import pipes, reading
from tabkiln.client.tables import as_file, as_frame, as_rows
from tabkiln.client.values import as_json
from tabkiln.errors import BadRowError, InvalidInputError
from tabkiln.resources import Dataset

_SLICE_CELLS = 100_000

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
    if frame.height == 1:  # for which starting the streaming engine would be most of the work
        return [frame.write_json()[1:-1].encode() + b"\n"]
    frame.write_ndjson(buffer := io.BytesIO())
    return buffer.getvalue().splitlines(keepends=True)


def _of_pipe(pipe: io.IOBase, retype: Retype) -> Lines:
    numbered = (
        (place, row) if isinstance(row, bytes) else _line(place, retype(row))
        for place, row in pipes.rows(pipe)
    )
    # A raw file has no lock, and so can be closed while it is read.
    return Lines(numbered, is_pipe=True, suits_any_thread=isinstance(pipe, io.RawIOBase))
