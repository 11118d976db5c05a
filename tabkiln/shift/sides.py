"""The old rows and the new, encoded and predicted alike so that they can be compared.

An old row can only be predicted fairly by the fold that held it out. So each new row is predicted
by one fold too, and never by the average of all, which is sharper.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabkiln.model.model import Model
from tabkiln.model.validation import NO_HOME, fold, out_of_fold
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats, Table
from tabkiln.training.examples import Examples, Rows
from tabkiln.training.folds import copies
from tabkiln.training.metrics import effective_rows

_MOST_ROWS = 50_000  # of each side; more would tell nothing new
_LEAST_GROUPS = 5
_MOST_LEVELS, _ROWS_A_LEVEL = 50, 10
_MOST_ANSWERS = 5_000_000


@dataclass(frozen=True)
class Side:
    numbers: NDArray[np.float32]
    codes: NDArray[np.int32]  # a level that training never saw has a code of its own
    truth: Floats  # NaN where there is no label
    answers: Floats  # in the form of `Model.blend`
    rows: Rows  # among the examples, or in the new table

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _groups(self) -> Rows:
        return copies(self.numbers, self.codes, least=_LEAST_GROUPS)

    @cached_property
    def originals(self) -> NDArray[np.int32]:
        """The codes, with the copies of a row left out."""
        return self.codes[np.unique(self._groups, return_index=True)[1]]

    def size(self, weights: Floats | None = None) -> float:
        """How many independent rows these are worth. Copies of a row are not independent."""
        return effective_rows(np.bincount(self._groups, weights))


@dataclass(frozen=True)
class Sides:
    old: Side
    new: Side
    encoder: Encoder  # which knows the levels of both
    known_codes: NDArray[np.int32]  # of the new rows, as the model reads them
    by_fold: Floats  # every fold's answers for the new rows, (folds, rows, ...)

    @classmethod
    def of(cls, folds: Model, examples: Examples, homes: Rows, table: Table, seed: int) -> Self:
        count = len(folds.networks[0].weights)
        most = min(_MOST_ROWS, _MOST_ANSWERS // (folds.target.outputs * count))
        rows = np.flatnonzero(homes != NO_HOME)
        rows = rows[sample(len(rows), most, seed)]
        numbers, codes = examples.numbers.numpy()[rows], examples.codes.numpy()[rows]
        answers = out_of_fold(folds, numbers, codes, homes[rows])
        old = Side(numbers, codes, examples.truth[rows], answers, rows)

        encoded, rows = folds.encoder.encode(table), sample(table.rows, most, seed)
        numbers, known = encoded.numbers[rows], encoded.codes[rows]
        by_fold = np.stack([fold(folds, k).blend(numbers, known) for k in range(count)])
        encoder = folds.encoder.with_levels(encoded.unseen)
        codes = encoder.encode(table).codes[rows].clip(min=0) if encoded.unseen else known
        new = Side(numbers, codes, np.full(len(rows), np.nan), in_turn(by_fold), rows)
        return cls(old, new, encoder, known, by_fold)

    def common_levels(self, category: int) -> Rows:
        """The codes of those worth counting apart.

        They are chosen on both sides together, or one side's luck would look like a difference.
        """
        sides = self.old.originals[:, category], self.new.originals[:, category]
        counts = np.bincount(np.concatenate(sides))
        order, fewer = np.argsort(-counts, kind="stable"), min(sides, key=len)
        most = min(_MOST_LEVELS, max(3, len(fewer) // _ROWS_A_LEVEL))
        is_common = (np.arange(len(order)) < most) & (counts[order] >= _ROWS_A_LEVEL)
        # A level that is common on the smaller side alone must not be lost among the larger's.
        there = np.bincount(fewer, minlength=len(counts))[order]
        return order[is_common | (there >= max(_ROWS_A_LEVEL, len(fewer) / 20))]

    def pooled(self, category: int) -> NDArray[np.int32]:
        """For each code: its place among the common levels, or the place after them."""
        kept = self.common_levels(category)
        places = np.full(len(self.encoder.categories[category].levels), len(kept), np.int32)
        places[kept] = np.arange(len(kept))
        return places

    def with_labels(self, truth: Floats) -> Self:
        """`truth` is of the whole new table."""
        return replace(self, new=replace(self.new, truth=truth[self.new.rows]))

    def size(self, weights: Floats | None = None) -> float:
        """The rows of one sample whose noise equals that of the difference between the two."""
        return 1 / (1 / self.old.size(weights) + 1 / self.new.size())


def in_turn(by_fold: Floats) -> Floats:
    """One fold's answer for each row."""
    rows = np.arange(by_fold.shape[1])
    return by_fold[rows % len(by_fold), rows]


def sample(rows: int, most: int, seed: int) -> Rows:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
