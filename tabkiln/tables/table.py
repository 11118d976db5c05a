"""A table of text cells, wherever they came from. What a cell means is decided elsewhere."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tabkiln.errors import BadRowError, InvalidInputError, listed, quoted
from tabkiln.tables import values

Floats = NDArray[np.float64]
Record = Mapping[str, Any]
NumberType = Literal["number", "boolean"]

# Several columns are read as one series, so that a short table costs one polars call and not one
# for each column. The cap keeps a long table's text from being in memory all at once.
BLOCK_CELLS = 2_000_000
_NATIVE: dict[str, set[type]] = {"number": {int, float, NoneType}, "boolean": {bool, NoneType}}


def tidy(cells: pl.Expr) -> pl.Expr:
    """Outer spaces carry no meaning, and a cell with nothing else is missing."""
    stripped = cells.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


class Table(ABC):
    rows: int
    before_reading: Callable[[], None] | None = None  # called for each block of a file

    @abstractmethod
    def cells(self, names: Sequence[str]) -> pl.Series:
        """The tidy text of these columns, one column after another."""

    @abstractmethod
    def require(self, names: Sequence[str]) -> None:
        """Raise unless every row has these columns."""

    @abstractmethod
    def subset(self, rows: NDArray[np.int64]) -> "Table": ...

    @abstractmethod
    def as_records(self) -> Sequence[Record]: ...

    def blocks(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """The names, in runs that can be read at once."""
        width = max(1, BLOCK_CELLS // max(1, self.rows))
        return (names[start : start + width] for start in range(0, len(names), width))

    def columns(self, names: Sequence[str]) -> Iterator[tuple[str, pl.Series]]:
        for block in self.blocks(names):
            cells = self.cells(block)
            for place, name in enumerate(block):
                yield name, cells.slice(place * self.rows, self.rows)

    def texts(self, names: Sequence[str]) -> Iterator[list[str | None]]:
        return (cells.to_list() for _, cells in self.columns(names))

    def numbers(self, names: Sequence[str], kind: NumberType = "number") -> Floats:
        """Shaped (columns, rows), with NaN where missing. A cell that is no number is an error."""
        parsed = values.read(self.cells(names), names, kind).cast(pl.Float64)
        return parsed.to_numpy().reshape(len(names), self.rows)


class FrameTable(Table):
    """Tidy text columns in a frame, or in a Parquet file that is read a few columns at a time."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self.frame = frame
        self.names = frame.collect_schema().names()
        self.rows = frame.select(pl.len()).collect().item()
        self._places = {name: place for place, name in enumerate(self.names)}

    def cells(self, names: Sequence[str]) -> pl.Series:
        if self.before_reading:
            self.before_reading()
        # By place, because polars takes a name such as "*" or "^a.*$" for a pattern.
        frame = self.frame.select(pl.nth([self._places[name] for name in names])).collect()
        return pl.concat([column.alias("cell") for column in frame.get_columns()])

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self._places]:
            raise InvalidInputError(f"The table lacks the columns {listed(absent)}.")

    def subset(self, rows: NDArray[np.int64]) -> "FrameTable":
        return FrameTable(self.frame.select(pl.all().gather(rows)).collect().lazy())

    def as_records(self) -> Sequence[Record]:
        return self.frame.collect().to_dicts()


class RecordTable(Table):
    """Rows as JSON objects. A value means what its text would, so JSON and CSV read alike."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.rows = len(records)

    def cells(self, names: Sequence[str]) -> pl.Series:
        return pl.Series("cell", list(chain.from_iterable(self.texts(names))), dtype=pl.String)

    def subset(self, rows: NDArray[np.int64]) -> "RecordTable":
        return RecordTable([self.records[row] for row in rows])

    def as_records(self) -> Sequence[Record]:
        return self.records

    def texts(self, names: Sequence[str]) -> Iterator[list[str | None]]:
        for name in names:
            yield [
                (value.strip() or None) if type(value) is str else _text(value, name, row)
                for row, value in enumerate(map(itemgetter(name), self.records), start=1)
            ]

    def numbers(self, names: Sequence[str], kind: NumberType = "number") -> Floats:
        cells = [record[name] for record in self.records for name in names]
        if _NATIVE[kind].issuperset(map(type, cells)):  # which spares writing and parsing them
            with suppress(OverflowError):
                return np.array(cells, float).reshape(self.rows, len(names)).T
        return super().numbers(names, kind)

    def require(self, names: Sequence[str]) -> None:
        needed = set(names)
        for row, record in enumerate(self.records, start=1):
            if not record.keys() >= needed:
                absent = listed(name for name in names if name not in record)
                raise BadRowError(
                    row, f" lacks the columns {absent}. Send null for a missing value."
                )


def _text(value: object, name: str, row: int) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float):
        return repr(value) if value == value else None  # NaN is how pandas says "missing"
    raise BadRowError(
        row, f", column {quoted(name)}: a cell holds one value, not a list or an object."
    )
