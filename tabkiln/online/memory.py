"""The latest rows, which the networks replay, and the scaling that they give."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabkiln.online.learned import Rows
from tabkiln.tables.table import Floats

BATCH_ROWS = 64
_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 4096, 256, 1_000_000
_SCALING_ROWS = 512
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Memory:
    """A ring: the row that was learned at step n is at n modulo its length."""

    numbers: Floats
    codes: NDArray[np.int32]
    targets: Floats  # places among the classes, values in the target's network units, or rewards

    @classmethod
    def empty(cls, numbers: int, categories: int) -> Self:
        rows = max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_CELLS // (numbers + categories)))
        return cls(
            np.zeros((rows, numbers)), np.zeros((rows, categories), np.int32), np.zeros(rows)
        )

    def __len__(self) -> int:
        return len(self.targets)

    def put(self, step: int, rows: Rows, targets: Floats) -> None:
        places = np.arange(step, step + len(rows)) % len(self)
        self.numbers[places], self.codes[places] = rows.numbers, rows.codes
        self.targets[places] = targets

    def draw(
        self, step: int, span: int, fresh: int, turn: int, horizons: tuple[int, ...]
    ) -> NDArray[np.int64]:
        """A batch of places for each network: the last `fresh` rows, and others of the last `span`.

        They are evenly spaced quantiles, moved along at each turn, so there is no random state.
        """
        span, others = min(span, len(self)), BATCH_ROWS - fresh
        quantiles = (np.arange(others) + turn * _GOLDEN % 1) / others
        ages, means = np.empty((len(horizons), BATCH_ROWS), np.int64), np.array(horizons)[:, None]
        ages[:, :others] = -means * np.log1p(quantiles * np.expm1(-span / means))
        ages[:, others:] = np.arange(fresh)
        return (step - 1 - ages) % len(self)

    def sample(self, step: int, span: int) -> NDArray[np.int64]:
        """The places of enough of the last `span` rows to measure their scaling."""
        span = min(span, len(self))
        # Not at even steps, which could keep time with a cycle in the stream.
        ages = (
            np.arange(span)
            if span <= _SCALING_ROWS
            else np.arange(_SCALING_ROWS) * _GOLDEN % 1 * span
        )
        return (step - 1 - ages.astype(np.int64)) % len(self)


def center_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, with wild values drawn in. NaN is missing."""
    columns, present = np.arange(values.shape[1]), ~np.isnan(values)
    counts = present.sum(axis=0)
    median = np.nan_to_num(np.sort(values, axis=0)[counts // 2, columns])
    away = np.where(present, values - median, 0)
    moved = np.count_nonzero(away, axis=0)
    reach = 10 * np.sort(np.abs(away), axis=0)[-1 - moved // 2, columns]
    away = away.clip(-reach, reach)
    mean, square = (each.sum(axis=0) / np.maximum(counts, 1) for each in (away, away * away))
    return median + mean, np.sqrt(np.maximum(square - mean * mean, 0))
