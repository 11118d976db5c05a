"""The column to predict: its cells as numbers to learn, and a network's outputs as answers."""

import json
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.specs import Label, TargetTransform
from tabkiln.tables import values
from tabkiln.tables.columns import Column
from tabkiln.tables.encoding import Floats
from tabkiln.tables.levels import UNKNOWN, LevelIndex, count_levels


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

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def truth(self, cells: pl.Series) -> Floats:
        """Each cell's place among the labels, or NaN."""
        codes = self._index.codes(cells)
        return np.where(codes == UNKNOWN, np.nan, codes)

    def to_network(self, truth: Floats) -> NDArray[np.int64]:
        return truth.astype(np.int64)

    def pool(self, outputs: Floats) -> Floats:
        """The members' mean probabilities (rows, classes), from logits (members, classes, rows)."""
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        probabilities: Floats = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0).T
        return probabilities

    def answers(self, pooled: Floats) -> Floats:
        return pooled

    def find(self, label: Label, setting: str) -> int:
        place = self._index[label_text(label)]
        if place == UNKNOWN:
            known = listed(map(label_text, self.labels))
            raise InvalidInputError(
                f"{setting}: {quoted(label)} is not one of the classes {known}."
            )
        return place

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex([label_text(label) for label in self.labels])


def label_text(label: Label) -> str:
    return label if isinstance(label, str) else json.dumps(label)


class Quantity(BaseModel, frozen=True):
    task: Literal["regression"] = "regression"
    name: str
    transform: TargetTransform | None = None
    # These bring the values within float32's reach. Each fold standardises them for itself.
    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def fit(cls, column: Column, cells: pl.Series, transform: TargetTransform | None) -> Self:
        bare = cls(name=column.name, transform=transform)
        truth = bare.truth(cells)
        learned = bare._transformed(truth[~np.isnan(truth)])
        origin = float(np.median(learned))
        unit = float(np.abs(learned - origin).max()) or 1.0
        return bare.model_copy(update={"origin": origin, "unit": unit})

    @property
    def outputs(self) -> int:
        return 1

    def truth(self, cells: pl.Series) -> Floats:
        """Each cell's number, or NaN."""
        numbers = values.read(cells, [self.name], "number").to_numpy()
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def to_network(self, truth: Floats) -> NDArray[np.float32]:
        return ((self._transformed(truth) - self.origin) / self.unit).astype(np.float32)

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
