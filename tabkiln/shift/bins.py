"""One quantity on both sides, cut into bins, and how far apart its two distributions are."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from tabkiln.tables.table import Floats

_FINE, _COARSE = 500, 10


class Gap(NamedTuple):
    distance: float
    p_value: float


@dataclass(frozen=True)
class Bins:
    old: NDArray[np.integer[Any]]
    new: NDArray[np.integer[Any]]
    count: int
    is_ordered: bool

    @classmethod
    def of_numbers(cls, old: NDArray[Any], new: NDArray[Any]) -> Self:
        """Missing values take the last bin."""
        pooled = np.sort(np.concatenate([x[:: len(x) // 5000 + 1] for x in (old, new)]))
        edges = np.unique(pooled[:: len(pooled) // _FINE + 1])
        edges = np.append(edges[~np.isnan(edges)], np.inf)
        return cls(np.searchsorted(edges, old), np.searchsorted(edges, new), len(edges) + 1, True)

    @cached_property
    def coarse(self) -> "Bins":
        """With few enough bins that each has rows to speak of."""
        if not self.is_ordered:
            return self
        shares = np.mean(self.shares(), axis=0)
        groups = (np.cumsum(shares) - shares / 2) * _COARSE // 1
        groups[-1] = _COARSE + 1
        kinds, places = np.unique(groups, return_inverse=True)
        return Bins(places[self.old], places[self.new], len(kinds), False)

    def shares(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        old = np.bincount(self.old, weights, self.count)
        return old / old.sum(), np.bincount(self.new, minlength=self.count) / len(self.new)

    def gap(self, size: float, weights: Floats | None = None) -> Gap:
        """With the old rows weighted. `size` is that of `Sides`."""
        old, new = self.coarse.shares(weights)
        seen = old + new > 0
        squares = 2 * size * (np.square(new - old)[seen] / (old + new)[seen]).sum()
        p_value = float(chdtrc(max(1, seen.sum() - 1), squares))
        if not self.is_ordered:
            return Gap(min(1, float(np.abs(new - old).sum() / 2)), p_value)
        old, new = self.shares(weights)
        distance = min(1, float(np.abs(np.cumsum(new - old)).max()))
        # Kolmogorov-Smirnov is the keener test of a move, and chi-squared of a change in shape.
        return Gap(distance, min(1, 2 * p_value, 4 * math.exp(-2 * size * distance**2)))

    def ratios(self, weights: Floats | None = None) -> Floats:
        """Each bin's share of the new rows over its share of the old."""
        old, new = self.shares(weights)
        floor = 0.5 / len(self.new)  # a bin is not emptied by a few rows' chance
        return (new + floor) / (old + floor)

    def matched(self, weights: Floats) -> Floats:
        """The old rows' weights, scaled in each coarse bin to the new rows' share of it."""
        matched: Floats = weights * self.coarse.ratios(weights)[self.coarse.old]
        return matched
