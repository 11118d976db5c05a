"""Turns the cells of a row into a network's inputs, the same way in training and in prediction.

Nothing here learns from the data in a way that a fold could profit by: the origins and units only
bring numbers within float32's reach, and cancel when each fold applies its own scaling.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tabkiln.errors import listed, quoted
from tabkiln.specs import ColumnType
from tabkiln.tables.columns import Column, count_levels
from tabkiln.tables.gaps import Gaps
from tabkiln.tables.levels import UNKNOWN, Level, LevelIndex, distinct
from tabkiln.tables.table import Floats, RecordTable, Table, Times

LARGEST = 1e15  # its square is finite in float32
_DATE_MEASURES = 8
_MOST_REMARKED = 10_000

AnyTable = TypeVar("AnyTable", bound=Table)


@dataclass(frozen=True)
class Encoded:
    numbers: NDArray[np.floating[Any]]  # (rows, measures and gap flags), NaN where missing
    codes: NDArray[np.int32]  # (rows, categories), UNKNOWN for a level not met in training
    unseen: dict[str, list[Level]]  # those levels, by column
    infinite: list[str]  # the columns that had infinities

    def split(self, rows: int) -> Iterator["Encoded"]:
        for start in range(0, len(self.codes), rows):
            yield Encoded(
                self.numbers[start : start + rows], self.codes[start : start + rows], {}, []
            )

    @property
    def warnings(self) -> list[str]:
        if not (self.unseen or self.infinite):
            return []
        remarks = Remarks()
        remarks.add(self)
        return remarks.warnings


class Remarks:
    """What the user should know of the rows that have been encoded."""

    def __init__(self) -> None:
        self._unseen: dict[str, dict[str, None]] = {}
        self._infinite: dict[str, None] = {}

    def add(self, encoded: Encoded) -> None:
        self._infinite |= dict.fromkeys(encoded.infinite)
        for name, levels in encoded.unseen.items():
            if any(levels) and len(kept := self._unseen.setdefault(name, {})) < _MOST_REMARKED:
                kept |= dict.fromkeys(filter(None, levels))

    @property
    def warnings(self) -> list[str]:
        infinite = f"Infinite values in {listed(self._infinite)} are read as missing."
        return ([infinite] if self._infinite else []) + [
            f"Column {quoted(name)} has values that training never saw, "
            f"which are read as unknown: {listed(levels, most=5)}."
            for name, levels in self._unseen.items()
        ]


class Measure(BaseModel, frozen=True):
    """One number taken from a cell. A number or a boolean gives one, and a date several."""

    column: str
    origin: float
    unit: float
    continuous: bool
    has_gaps: bool

    @classmethod
    def fit(cls, column: str, raw: Floats) -> Self:
        present = np.sort(raw[np.isfinite(raw)])
        has_gaps = len(present) < len(raw)
        if not len(present):
            return cls(column=column, origin=0, unit=1, continuous=False, has_gaps=has_gaps)
        origin = present[len(present) // 2]
        away = np.abs(present[present != origin] / 2 - origin / 2)  # halves cannot overflow
        unit = np.sort(away)[len(away) // 2] if len(away) else 1.0
        continuous = np.count_nonzero(present[1:] != present[:-1]) > 1
        return cls(
            column=column,
            origin=origin,
            unit=unit or 1,
            continuous=bool(continuous),
            has_gaps=has_gaps,
        )


class Input(BaseModel, frozen=True):
    name: str
    type: ColumnType
    date_style: str = "iso"
    levels: list[Level] = []  # the most common first

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def with_levels(self, more: Sequence[Level]) -> "Input":
        return Input(name=self.name, type=self.type, levels=[*self.levels, *more]) if more else self


class Encoder(BaseModel, frozen=True):
    inputs: list[Input]
    measures: list[Measure]
    missing: list[str] = []  # the marks that its training file was read with

    @classmethod
    def fit(cls, table: Table, columns: Sequence[tuple[Column, ColumnType]]) -> Self:
        """Fit to these columns, each read as the type beside it."""
        inputs = []
        for column, kind in columns:
            levels = _levels(table, column) if kind == "category" else []
            inputs.append(
                Input(name=column.name, type=kind, date_style=column.date_style, levels=levels)
            )
        blocks = _raw_measures(table, inputs)
        measures = [Measure.fit(*pair) for block in blocks for pair in zip(*block, strict=True)]
        return cls(inputs=inputs, measures=measures)

    @classmethod
    def unfitted(cls, types: Mapping[str, ColumnType], styles: Mapping[str, str] = {}) -> Self:
        """For columns of which no cell has been seen."""
        inputs = [
            Input(name=name, type=kind, date_style=styles.get(name, "iso"))
            for name, kind in types.items()
        ]
        measures = [
            Measure(column=name, origin=0, unit=1, continuous=False, has_gaps=False)
            for names, _ in _raw_measures(RecordTable([]), inputs)
            for name in names
        ]
        return cls(inputs=inputs, measures=measures)

    def with_gaps(self) -> "Encoder":
        """An encoder that flags a missing value in every measure."""
        measures = [measure.model_copy(update={"has_gaps": True}) for measure in self.measures]
        return Encoder(inputs=self.inputs, measures=measures, missing=self.missing)

    def with_levels(self, more: Mapping[str, Sequence[Level]]) -> "Encoder":
        """An encoder that also knows these levels. The codes of the others stay as they are."""
        inputs = [column.with_levels(more.get(column.name, ())) for column in self.inputs]
        return Encoder(inputs=inputs, measures=self.measures, missing=self.missing)

    def with_missing(self, more: Sequence[str]) -> "Encoder":
        missing = [*dict.fromkeys([*self.missing, *more])]
        return Encoder(inputs=self.inputs, measures=self.measures, missing=missing)

    def adopt(self, table: AnyTable, *more: str) -> AnyTable:
        """A later table, as the training file was read. `more` names columns besides the inputs."""
        names = [*self.names, *more] if more else self.names
        table = table.aligned(names)
        return table.blanked(names, self.gaps) if self.missing else table

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.missing)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.inputs]

    @cached_property
    def categories(self) -> list[Input]:
        return [column for column in self.inputs if column.type == "category"]

    @cached_property
    def _indexes(self) -> dict[str, LevelIndex]:
        return {column.name: column.index for column in self.categories}

    @cached_property
    def flagged(self) -> list[int]:
        """The measures that had gaps in training, and so are followed by a flag for them."""
        return [place for place, measure in enumerate(self.measures) if measure.has_gaps]

    @property
    def width(self) -> int:
        return len(self.measures) + len(self.flagged)

    @cached_property
    def origins_and_units(self) -> Floats:
        return np.array([(m.origin, m.unit) for m in self.measures]).reshape(-1, 2)

    def encode(self, table: Table, precision: type[np.floating[Any]] = np.float32) -> Encoded:
        numbers = np.empty((table.rows, self.width), precision)
        try:
            infinite, (codes, unseen) = self._fill_numbers(table, numbers), self._codes(table)
        except KeyError:  # checking for it beforehand would take as long as encoding
            table.require(self.names)
            raise
        return Encoded(numbers, codes, unseen, infinite)

    def _fill_numbers(self, table: Table, numbers: NDArray[np.floating[Any]]) -> list[str]:
        start, with_infinities = 0, list[str]()
        for names, raw in _raw_measures(table, self.inputs):
            if np.count_nonzero(infinite := np.isinf(raw)):
                with_infinities += compress(names, np.count_nonzero(infinite, axis=1))
                raw = np.where(infinite, np.nan, raw)
            end = start + len(raw)
            origin, unit = self.origins_and_units[start:end].T
            with np.errstate(over="ignore"):
                numbers[:, start:end] = np.minimum(
                    np.maximum((raw.T - origin) / unit, -LARGEST), LARGEST
                )
            start = end
        if self.flagged:
            numbers[:, start:] = np.isnan(numbers[:, self.flagged])
        return with_infinities

    def _codes(self, table: Table) -> tuple[NDArray[np.int32], dict[str, list[Level]]]:
        codes, unseen = np.empty((table.rows, len(self.categories)), np.int32), {}
        for place, found in enumerate(table.codes(self._indexes)):
            codes[:, place] = found
            if UNKNOWN in found:
                name = self.categories[place].name
                unseen[name] = distinct(
                    compress(next(table.texts([name])), map(UNKNOWN.__eq__, found))
                )
        return codes, unseen


def _levels(table: Table, column: Column) -> list[Level]:
    counts = count_levels(column, table.cells([column.name]))
    return sorted(counts, key=lambda level: (-counts[level], level or ""))


def _raw_measures(table: Table, inputs: list[Input]) -> Iterator[tuple[Sequence[str], Floats]]:
    """Blocks shaped (measures, rows), each with the names of the columns behind it."""
    for kind in ("number", "boolean"):
        for names in table.blocks([column.name for column in inputs if column.type == kind]):
            yield names, table.numbers(names, kind)
    for column in inputs:
        if column.type == "datetime":
            times = table.times(column.name, column.date_style)
            yield [column.name] * _DATE_MEASURES, _date_measures(times)


def calendar(times: Times) -> tuple[Floats, Floats]:
    """The day of the month and the day of the year, each from 1."""
    days = times.astype("M8[D]")
    month, year = (
        (days - times.astype(unit)) / np.timedelta64(1, "D") + 1 for unit in ("M8[M]", "M8[Y]")
    )
    return month, year


def _date_measures(times: Times) -> Floats:
    """The time itself, the day of the month, and the place in the year, the week and the day."""
    days, (of_month, of_year) = (
        (times - np.datetime64(0, "D")) / np.timedelta64(1, "D"),
        calendar(times),
    )
    turns = [of_year / 366, ((np.floor(days) + 3) % 7 + 1) / 7, days % 1]
    # Rounded, or the error in a sine that should be constant would be scaled up into an input.
    waves = [wave(2 * np.pi * turn).round(6) for turn in turns for wave in (np.sin, np.cos)]
    return np.stack([days, of_month, *waves])
