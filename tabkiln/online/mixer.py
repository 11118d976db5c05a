"""Weighs several opinions by how they have lately done, with one Newton step for each block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabkiln.tables.table import Floats

_MEMORY = 1000  # rows
_FIRMNESS = 5.0  # of the first weights
_LONGEST_STEP = 0.5


@dataclass(frozen=True)
class Mixer:
    first: Floats  # (opinions,): the weights that it starts from, and slowly returns to
    weights: Floats
    curvature: Floats  # (opinions, opinions)

    @classmethod
    def starting_from(cls, first: Floats) -> Self:
        return cls(first, first, _FIRMNESS * np.eye(len(first)))

    def mix(self, opinions: Floats) -> Floats:
        """(outputs, rows) from the first few opinions or all of them, (opinions, outputs, rows)."""
        mixed: Floats = self.weights[: len(opinions)] @ opinions.reshape(len(opinions), -1)
        return mixed.reshape(opinions.shape[1:])

    def after(self, opinions: Floats, errors: Floats, probabilities: Floats | None) -> Self:
        """`errors` is the truth less the mix: in probability, or in units of the usual error."""
        count, _, rows = opinions.shape
        slopes = opinions.reshape(count, -1) @ errors.ravel()
        if probabilities is not None:  # so that the products below are cross-entropy's Hessian
            means = (opinions * probabilities).sum(axis=1, keepdims=True)
            opinions = (opinions - means) * np.sqrt(probabilities)
        flat, forgotten = opinions.reshape(count, -1), rows / _MEMORY
        curvature = (1 - forgotten) * self.curvature + flat @ flat.T
        curvature.flat[:: count + 1] += forgotten * _FIRMNESS
        slopes += forgotten * _FIRMNESS * (self.first - self.weights)
        step = np.linalg.solve(curvature, slopes)
        step /= max(1, np.abs(step).max() / _LONGEST_STEP)
        return type(self)(self.first, self.weights + step, curvature)
