"""A table of text cells, wherever they came from. What a cell means is decided elsewhere."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import itemgetter
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Self, final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tabkiln.errors import BadRowError, InvalidInputError, listed, quoted
from tabkiln.tables import values
from tabkiln.tables.gaps import Gaps
from tabkiln.tables.levels import LevelIndex

Floats = NDArray[np.float64]
Times = NDArray[np.datetime64]
Record = Mapping[str, Any]
NumberType = Literal["number", "boolean"]

# Several columns are read as one series, so that a short table costs one polars call and not one
# for each column. The cap keeps a long table's text from being in memory all at once.
BLOCK_CELLS = 2_000_000
_SLICE_RECORDS, _SLICE_ROWS = 256, 50_000
_PLAIN_TIME = re.compile(r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")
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

    @abstractmethod
    def aligned(self, names: Sequence[str]) -> Self:
        """With these names for the columns that differ from them only in case or outer spaces."""

    @abstractmethod
    def blanked(self, names: Sequence[str], gaps: Gaps) -> Self:
        """With a missing value in place of each of these marks, in these columns."""

    @abstractmethod
    def slices(self) -> Iterable["Table"]:
        """The rows, in runs that are quick to work through."""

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

    def codes(self, indexes: Mapping[str, LevelIndex]) -> Iterator[list[int]]:
        """Each of these columns' cells, as places among its levels."""
        return map(LevelIndex.codes, indexes.values(), self.texts([*indexes]))

    def numbers(self, names: Sequence[str], kind: NumberType = "number") -> Floats:
        """Shaped (columns, rows), with NaN where missing. A cell that is no number is an error."""
        parsed = values.read(self.cells(names), names, kind).cast(pl.Float64)
        return parsed.to_numpy().reshape(len(names), self.rows)

    def times(self, name: str, style: str) -> Times:
        return (
            values.read(self.cells([name]), [name], "datetime", style).to_numpy().astype("M8[ms]")
        )


@final
class FrameTable(Table):
    """Tidy text columns in a frame, or in a Parquet file that is read a few columns at a time."""

    path: Path  # only if it is stored

    def __init__(self, frame: pl.LazyFrame | pl.DataFrame) -> None:
        self.frame, self._frame = frame.lazy(), frame
        self.names = frame.collect_schema().names()
        self.rows = (
            len(frame)
            if isinstance(frame, pl.DataFrame)
            else frame.select(pl.len()).collect().item()
        )
        self._places = {name: place for place, name in enumerate(self.names)}

    @classmethod
    def stored_at(cls, path: Path) -> Self:
        table = cls(pl.scan_parquet(path, glob=False))
        table.path = path
        return table

    @cached_property
    def null_counts(self) -> dict[str, int]:
        return self._frame.null_count().lazy().collect(engine="streaming").row(0, named=True)

    def some_rows(self, start: int, count: int) -> list[tuple[str | None, ...]]:
        part = self._frame.slice(start, count)
        return (part if isinstance(part, pl.DataFrame) else part.collect()).rows()

    def cells(self, names: Sequence[str]) -> pl.Series:
        return pl.concat([column.alias("cell") for column in self._read(names)])

    def texts(self, names: Sequence[str]) -> Iterator[list[str | None]]:
        return (column.to_list() for block in self.blocks(names) for column in self._read(block))

    def _read(self, names: Sequence[str]) -> list[pl.Series]:
        if self.before_reading:
            self.before_reading()
        # By place, because polars takes a name such as "*" or "^a.*$" for a pattern.
        places = [self._places[name] for name in names]
        if isinstance(self._frame, pl.DataFrame):
            return [self._frame.to_series(place) for place in places]
        return self._frame.select(pl.nth(places)).collect().get_columns()

    def aligned(self, names: Sequence[str]) -> "FrameTable":
        if not (found := matches(names, self._places)):
            return self
        renamed = (
            pl.nth(place).alias(found.get(name, name)) for name, place in self._places.items()
        )
        return FrameTable(self._frame.select(renamed))

    def blanked(self, names: Sequence[str], gaps: Gaps) -> "FrameTable":
        places = [self._places[name] for name in names if name in self._places]
        return FrameTable(self._frame.with_columns(gaps.blanked(pl.nth(places)).name.keep()))

    def slices(self) -> Iterable["FrameTable"]:
        rows = max(1, min(_SLICE_ROWS, BLOCK_CELLS // len(self.names)))
        starts = range(0, self.rows, rows)
        if isinstance(self._frame, pl.DataFrame):
            return map(FrameTable, self._frame.iter_slices(rows))
        return (FrameTable(self.frame.slice(start, rows).collect()) for start in starts)

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self._places]:
            raise InvalidInputError(f"The table lacks the columns {listed(absent)}.")

    def subset(self, rows: NDArray[np.int64]) -> "FrameTable":
        return FrameTable(self.frame.select(pl.all().gather(rows)).collect())

    def as_records(self) -> Sequence[Record]:
        return self.frame.collect().to_dicts()


@final
class RecordTable(Table):
    """Rows as JSON objects. A value means what its text would, so JSON and CSV read alike."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.rows = len(records)

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Sequence[Any]) -> Self:
        if not rows or len(set(names)) < len(names):
            raise InvalidInputError("There must be at least one row, and no column named twice.")
        for number, row in enumerate(rows, start=1):
            if not isinstance(row, list | tuple) or len(row) != len(names):
                raise BadRowError(
                    number, f" must be a list of {len(names)} values: {listed(names)}."
                )
        return cls([dict(zip(names, row, strict=True)) for row in rows])

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any]]) -> Self:
        if len({len(column) for column in columns.values()}) > 1:
            raise InvalidInputError("The columns differ in length.")
        return cls.from_rows([*columns], [*zip(*columns.values(), strict=True)])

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

    def codes(self, indexes: Mapping[str, LevelIndex]) -> Iterator[list[int]]:
        for name, index in indexes.items():
            try:  # most cells are a level exactly, and need no tidying
                yield [*map(index.exact.__getitem__, map(itemgetter(name), self.records))]
            except (KeyError, TypeError):
                yield from super().codes({name: index})

    def numbers(self, names: Sequence[str], kind: NumberType = "number") -> Floats:
        cells = [*chain.from_iterable(map(itemgetter(name), self.records) for name in names)]
        types = {*map(type, cells)}
        if types <= _NATIVE[kind]:  # which spares writing and parsing them
            with suppress(OverflowError):
                return np.array(cells, float).reshape(len(names), self.rows)
        if types <= {str, NoneType}:  # as from a file, whose cells seldom need tidying
            texts = pl.Series(cells, dtype=pl.String)
            if (parsed := values.parse(texts, kind)).null_count() == texts.null_count():
                return parsed.cast(pl.Float64).to_numpy().reshape(len(names), self.rows)
        return super().numbers(names, kind)

    def times(self, name: str, style: str) -> Times:
        texts = next(self.texts([name]))
        if all(map(_PLAIN_TIME.fullmatch, filter(None, texts))):  # which spares a millisecond
            with suppress(ValueError):
                return np.array(texts, "M8[ms]")
        return super().times(name, style)

    def aligned(self, names: Sequence[str]) -> "RecordTable":
        if not self.records or not (found := matches(names, self.records[0])):
            return self
        return RecordTable(
            [{found.get(key, key): x for key, x in row.items()} for row in self.records]
        )

    def blanked(self, names: Sequence[str], gaps: Gaps) -> "RecordTable":
        return RecordTable(
            [{**row, **{x: None for x in names if row.get(x) in gaps}} for row in self.records]
        )

    def slices(self) -> Iterable["RecordTable"]:
        if self.rows <= _SLICE_RECORDS:
            return [self]
        starts = range(0, self.rows, _SLICE_RECORDS)
        return (RecordTable(self.records[start : start + _SLICE_RECORDS]) for start in starts)

    def require(self, names: Sequence[str]) -> None:
        needed = set(names)
        for row, record in enumerate(self.records, start=1):
            if not record.keys() >= needed:
                absent = listed(name for name in names if name not in record)
                raise BadRowError(
                    row, f" lacks the columns {absent}. Send null for a missing value."
                )


def matches(names: Sequence[str], present: Collection[str]) -> dict[str, str]:
    """For each name that is absent, the one present that can only mean it: {present: name}."""
    if not (absent := [name for name in names if name not in present]):
        return {}
    wanted, spare = Counter(name.strip().casefold() for name in names), defaultdict(list)
    for name in set(present) - set(names):
        spare[name.strip().casefold()].append(name)
    loose = ((name, name.strip().casefold()) for name in absent)
    return {spare[key][0]: name for name, key in loose if wanted[key] == len(spare[key]) == 1}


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
