"""A table of text cells, wherever they came from. What a cell means is decided elsewhere."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from tabkiln.errors import InvalidInputError, listed, quoted

# Several columns are read as one series, so that a short table costs one polars call and not one
# for each column. The cap keeps a long table's text from being in memory all at once.
BLOCK_CELLS = 2_000_000


def tidy(cells: pl.Expr) -> pl.Expr:
    """Outer spaces carry no meaning, and a cell with nothing else is missing."""
    stripped = cells.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


class Table(ABC):
    rows: int

    @abstractmethod
    def cells(self, names: Sequence[str]) -> pl.Series:
        """The tidy text of these columns, one column after another."""

    @abstractmethod
    def require(self, names: Sequence[str]) -> None:
        """Raise unless every row has these columns."""

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[Sequence[str], pl.Series]]:
        width = max(1, BLOCK_CELLS // max(1, self.rows))
        for start in range(0, len(names), width):
            block = names[start : start + width]
            yield block, self.cells(block)

    def columns(self, names: Sequence[str]) -> Iterator[tuple[str, pl.Series]]:
        for block, cells in self.blocks(names):
            for place, name in enumerate(block):
                yield name, cells.slice(place * self.rows, self.rows)


class FrameTable(Table):
    """Tidy text columns in a frame, or in a Parquet file that is read a few columns at a time."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self.frame = frame
        self.names = frame.collect_schema().names()
        self.rows = frame.select(pl.len()).collect().item()
        self._places = {name: place for place, name in enumerate(self.names)}

    def cells(self, names: Sequence[str]) -> pl.Series:
        # By place, because polars takes a name such as "*" or "^a.*$" for a pattern.
        frame = self.frame.select(pl.nth([self._places[name] for name in names])).collect()
        return pl.concat([column.alias("cell") for column in frame.get_columns()])

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self._places]:
            raise InvalidInputError(f"The table lacks the columns {listed(absent)}.")


class RecordTable(Table):
    """Rows as JSON objects. Values are written as text, so that JSON and CSV read alike."""

    def __init__(self, records: Sequence[Mapping[str, Any]]) -> None:
        self.records = records
        self.rows = len(records)

    def cells(self, names: Sequence[str]) -> pl.Series:
        texts = [
            _text(record[name], name, row)
            for name in names
            for row, record in enumerate(self.records, start=1)
        ]
        return pl.select(tidy(pl.lit(pl.Series("cell", texts, dtype=pl.String)))).to_series()

    def require(self, names: Sequence[str]) -> None:
        needed = set(names)
        for row, record in enumerate(self.records, start=1):
            if not record.keys() >= needed:
                absent = listed(name for name in names if name not in record)
                raise InvalidInputError(
                    f"Row {row} lacks the columns {absent}. Send null for a missing value."
                )


def _text(value: object, name: str, row: int) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float):
        return repr(value) if value == value else None  # NaN is how pandas says "missing"
    raise InvalidInputError(
        f"Row {row}, column {quoted(name)}: a cell holds one value, not a list or an object."
    )
