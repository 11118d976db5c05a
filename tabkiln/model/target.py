"""The column to predict: its cells as numbers to learn, and a network's outputs as answers."""

import math
from functools import cached_property
from itertools import compress
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from tabkiln.errors import BadRowError, InvalidInputError, TooLargeError, listed, quoted
from tabkiln.specs import MAX_CLASSES, Label, TargetTransform, label_text
from tabkiln.tables import values
from tabkiln.tables.columns import Column, count_levels
from tabkiln.tables.levels import UNKNOWN, LevelIndex, distinct
from tabkiln.tables.table import Floats, Table

FLOORS = {"log": 0, "log1p": -1}  # what a value must be above, for each transform
_MOST_ANSWERS = 10_000_000


class Classes(BaseModel, frozen=True):
    task: Literal["classification"] = "classification"
    name: str
    labels: list[Label]

    @classmethod
    def fit(cls, column: Column, cells: pl.Series) -> Self:
        texts = [level for level in count_levels(column, cells) if level is not None]
        if column.type not in ("number", "boolean"):
            return cls(name=column.name, labels=sorted(texts))
        if column.declared_text:
            spelled = {values.loose(text): text for text in cells.drop_nulls().unique().sort()}
            return cls(name=column.name, labels=sorted(spelled[text] for text in texts))
        labels = column.read(pl.Series(texts)).drop_nulls().unique().sort()
        return cls(name=column.name, labels=labels.to_list())

    @classmethod
    def declared(cls, name: str, labels: list[Label], setting: str) -> Self:
        texts = [label_text(label) for label in labels]
        if len(set(texts)) < len(texts) or not all(text and text == text.strip() for text in texts):
            raise InvalidInputError(
                f"{setting}: each must differ, with no empty text or outer spaces."
            )
        return cls(name=name, labels=labels)

    def with_labels(self, more: list[Label]) -> "Classes":
        return Classes(name=self.name, labels=self.labels + more)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @cached_property
    def value_type(self) -> type:
        """One type for a column of labels: text, if they have no other in common."""
        kinds = {type(label) for label in self.labels}
        largest = max((abs(label) for label in self.labels if type(label) is int), default=0)
        if kinds == {int, float} and largest < 2**53:
            return float
        return next(iter(kinds)) if len(kinds) == 1 and largest < 2**63 else str

    def truth(self, table: Table) -> Floats:
        """Each row's place among the labels, or NaN."""
        codes = np.array(next(table.codes({self.name: self._index})))
        return np.where(codes == UNKNOWN, np.nan, codes)

    def strangers(self, table: Table, truth: Floats) -> list[str]:
        """The table's labels that are no class, each once."""
        return [*filter(None, distinct(compress(next(table.texts([self.name])), np.isnan(truth))))]

    def to_network(self, truth: Floats) -> NDArray[np.int64]:
        return truth.astype(np.int64)

    def pool(self, outputs: Floats) -> Floats:
        """The members' mean probabilities (rows, classes), from logits (members, classes, rows)."""
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        probabilities: Floats = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0).T
        return probabilities

    def answers(self, pooled: Floats) -> Floats:
        return pooled

    def place(self, label: Label) -> int:
        return self._index[label_text(label)]

    def find(self, label: Label, setting: str, noun: str = "classes") -> int:
        if (place := self.place(label)) == UNKNOWN:
            known = listed(map(label_text, self.labels))
            raise InvalidInputError(f"{setting}: {quoted(label)} is not one of the {noun} {known}.")
        return place

    def refusal(self, row: int, text: str, may_add: bool) -> BadRowError:
        """For a label that is not a class, and will not become one."""
        cause = f"is not one of the classes {listed(map(label_text, self.labels))}."
        remedy = f"The limit is {MAX_CLASSES:,} short ones." if may_add else "new_classes adds it."
        return BadRowError(row, f", column {quoted(self.name)}: {quoted(text)} {cause} {remedy}")

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex([label_text(label) for label in self.labels])


class Quantity(BaseModel, frozen=True):
    task: Literal["regression"] = "regression"
    name: str
    transform: TargetTransform | None = None
    # These bring the values within float32's reach. Each fold standardises them for itself.
    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def fit(cls, column: Column, table: Table, transform: TargetTransform | None) -> Self:
        bare = cls(name=column.name, transform=transform)
        truth = bare.truth(table)
        learned = bare._transformed(truth[~np.isnan(truth)])
        origin = float(np.median(learned))
        unit = float(np.abs(learned - origin).max()) or 1.0
        return bare.model_copy(update={"origin": origin, "unit": unit})

    @property
    def outputs(self) -> int:
        return 1

    @property
    def value_type(self) -> type:
        return float

    @property
    def floor(self) -> float:
        """A value must be above this to be learned."""
        return FLOORS.get(self.transform or "", -math.inf)

    def truth(self, table: Table) -> Floats:
        """Each row's number, or NaN."""
        numbers = table.numbers([self.name])[0]
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def to_network(self, truth: Floats) -> Floats:
        return (self._transformed(truth) - self.origin) / self.unit

    def pool(self, outputs: Floats) -> Floats:
        """The members' mean (rows,) from their outputs (members, 1, rows)."""
        mean: Floats = outputs[:, 0].mean(axis=0)
        return mean

    def answers(self, pooled: Floats) -> Floats:
        """Values in the target's own units."""
        learned: Floats = pooled * self.unit + self.origin
        if self.transform is None:
            return learned
        inverse = np.exp if self.transform == "log" else np.expm1
        return np.asarray(inverse(learned.clip(-300, 300)))

    def _transformed(self, truth: Floats) -> Floats:
        if self.transform is None:
            return truth
        return np.log(truth) if self.transform == "log" else np.log1p(truth)


Target = Classes | Quantity


def limit_answers(target: Target, rows: int, noun: str = "classes") -> None:
    """For rows whose probabilities must all be in memory at once."""
    if rows > (most := _MOST_ANSWERS // target.outputs):
        raise TooLargeError(
            f"With {target.outputs:,} {noun}, the limit is {most:,} rows at a time."
        )
