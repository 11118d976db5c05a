"""The errors just made on rows like this one, which a single label changes at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabkiln.tables.table import Floats

Keys = NDArray[np.float32]

_ROWS = 64
# Three views: the last row, the last few unless they are far off, and the nearest ones.
_FADING = np.array([1, 1 / 5, 1 / 100], np.float32).reshape(-1, 1, 1)  # for each row of age
_SHARPNESS = np.array([0, 4, 16], np.float32).reshape(-1, 1, 1)  # for each usual squared distance
_DOUBT = 0.1  # the weight of an imagined neighbour with no error
_AGES = np.arange(_ROWS, dtype=np.float32)[::-1]
VIEWS = len(_FADING)


@dataclass(frozen=True)
class Neighbours:
    keys: Keys  # (rows, features): each row as the last hidden layer saw it, the oldest first
    errors: Floats  # (outputs, rows)

    def opinions(self, keys: Keys, lags: NDArray[np.int64] | None) -> Floats:
        """Weighted means of the errors, (views, outputs, rows).

        A row with a lag was predicted that many labels ago, and cannot use those labels.
        """
        count = len(self.keys)
        if count < 2:
            return np.zeros((VIEWS, len(self.errors), len(keys)))
        middle = self.keys.mean(axis=0)
        known, asked = self.keys - middle, keys - middle
        squares = np.einsum("ij,ij->i", known, known)
        distances = squares[:, None] - 2 * known @ asked.T + np.einsum("ij,ij->i", asked, asked)
        distances = np.maximum(distances, 0) / (2 * squares.mean() + np.float32(1e-6))
        ages = _AGES[-count:, None]
        if lags is not None and lags.any():
            ages = ages - lags.astype(np.float32)
            ages[ages < 0] = np.inf
        weights = np.exp(-_FADING * ages - _SHARPNESS * distances)
        means: Floats = self.errors @ weights / (weights.sum(axis=1, keepdims=True) + _DOUBT)
        return means

    def after(self, keys: Keys, errors: Floats) -> Self:
        return type(self)(
            np.concatenate([self.keys, keys])[-_ROWS:],
            np.concatenate([self.errors, errors], axis=1)[:, -_ROWS:],
        )
