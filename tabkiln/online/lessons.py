"""A lesson is a batch of labelled rows that has been checked and encoded: one entry of the log.

Nothing is left to parse or refuse when it is replayed, and the parent need not run again.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabkiln.errors import BadRowError, quoted
from tabkiln.model import stored
from tabkiln.model.target import Classes, Quantity, limit_answers
from tabkiln.online.learned import Learned, Rows
from tabkiln.online.model import OnlineModel
from tabkiln.specs import MAX_CLASSES, Label
from tabkiln.tables.encoding import Encoded, Encoder
from tabkiln.tables.levels import Level, distinct
from tabkiln.tables.table import Floats, RecordTable, Table

MOST_NEW_LEVELS = 1000  # in each column
_LONGEST_NAME = 1000  # of a new level or class


class News(stored.Description):
    """What the model must make room for."""

    levels: dict[str, list[Level]]
    classes: list[Label]
    gaps: bool  # the first missing number, in a model from nothing

    def __bool__(self) -> bool:
        return bool(self.levels or self.classes or self.gaps)

    def applied_to(self, encoder: Encoder) -> Encoder:
        return (encoder.with_gaps() if self.gaps else encoder).with_levels(self.levels)


@dataclass(frozen=True)
class Lesson:
    news: News
    rows: Rows
    truth: Floats  # places among the classes, or values in the target's own units, or rewards
    # For each row, how many earlier rows had no label yet when it was predicted.
    lags: NDArray[np.int64]

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Lesson":
        return Lesson(self.news, self.rows[rows], self.truth[rows], self.lags[rows])

    @classmethod
    def read(
        cls, model: OnlineModel, table: RecordTable, lags: NDArray[np.int64], new_classes: bool
    ) -> Self:
        """Refuses the whole table if it refuses any row."""
        target = model.target
        limit_answers(target, table.rows)
        table = model.encoder.adopt(table, target.name)
        table.require([target.name])
        classes: list[Label] = []
        if isinstance(target, Classes):
            classes, truth = _read_classes(target, table, new_classes)
        else:
            truth = _read_values(target, table)
        trained = model.parent.encoder if model.parent else None
        return cls(*read_inputs(model, table, classes, trained), truth, lags)

    def dump(self) -> stored.Stored:
        return stored.pack(self.news, vars(self.rows) | {"truth": self.truth, "lags": self.lags})

    @classmethod
    def load(cls, entry: stored.Stored) -> Self:
        news, arrays = stored.unpack(entry, News)
        return cls(news, Rows(arrays["numbers"], arrays["codes"]), arrays["truth"], arrays["lags"])


def read_inputs(
    model: Learned, table: Table, classes: list[Label], trained: Encoder | None = None
) -> tuple[News, Rows]:
    """The rows, as the model will encode them once it has made room. `trained` is its parent's."""
    encoded = model.encode(table)
    gaps = not (trained or model.encoder.flagged) and bool(np.isnan(encoded.numbers).any())
    if news := News(
        levels=_new_levels(model.encoder, trained, encoded), classes=classes, gaps=gaps
    ):
        encoded = news.applied_to(model.encoder).encode(table, np.float64)
    return news, model.rows(encoded)


def _new_levels(
    encoder: Encoder, trained: Encoder | None, encoded: Encoded
) -> dict[str, list[Level]]:
    new = {}
    for place, column in enumerate(encoder.categories):
        inherited = len(trained.categories[place].levels) if trained else 0
        room = inherited + MOST_NEW_LEVELS - len(column.levels)
        unseen = encoded.unseen.get(column.name, ())
        if levels := [level for level in unseen if len(level or "") <= _LONGEST_NAME][:room]:
            new[column.name] = levels
    return new


def _read_classes(target: Classes, table: RecordTable, may_add: bool) -> tuple[list[Label], Floats]:
    truth = target.truth(table)
    if not (unknown := np.isnan(truth)).any():
        return [], truth
    texts = next(table.texts([target.name]))
    new: list[Label] = []
    for text in distinct(compress(texts, unknown)):
        row = texts.index(text)
        label = table.records[row][target.name]
        if text is None or label in (np.inf, -np.inf):
            raise BadRowError(row + 1, f" has no {quoted(target.name)} to learn.")
        if not may_add or target.outputs + len(new) >= MAX_CLASSES or len(text) > _LONGEST_NAME:
            raise target.refusal(row + 1, text, may_add)
        new.append(text if isinstance(label, str) else label)
    return new, target.with_labels(new).truth(table)


def _read_values(target: Quantity, table: RecordTable) -> Floats:
    truth = target.truth(table)
    if len(bad := np.flatnonzero(~(truth > target.floor))):
        above = f" above {target.floor:g}, for its logarithm" if target.transform else ""
        cause = f"needs a finite number{above}."
        raise BadRowError(int(bad[0]) + 1, f", column {quoted(target.name)}: the target {cause}")
    return truth
