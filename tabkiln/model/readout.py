"""From the networks' outputs to a model's answers. All of it is fitted on out-of-fold rows."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tabkiln.tables.table import Floats


class Readout(BaseModel, frozen=True):
    shares: list[float]  # of each stack of networks in the blend
    temperature: float = 1.0
    shift_factors: list[float] | None = None  # on the probabilities, to correct label shift
    # The class with the highest probability times its factor is the one predicted.
    class_factors: list[float] | None = None
    class_weights: list[float] | None = None  # in training, which tilt the probabilities
    error_rate: float = 0.0  # of the classes predicted
    # Evenly spaced quantiles of the absolute error, in the networks' units.
    errors: list[float] = []

    def blend(self, pooled: Sequence[Floats]) -> Floats:
        blended: Floats = np.tensordot(self.shares, np.stack(pooled), axes=1)
        if self.temperature != 1:
            blended = soften(blended, self.temperature)
        return reweighted(blended, self.shift_factors) if self.shift_factors else blended

    def favour(self, probabilities: Floats) -> Floats:
        """Numbers whose largest in each row marks the class to predict."""
        return probabilities if self.class_factors is None else probabilities * self.class_factors

    def margin(self, coverage: float) -> float:
        """The conformal half-width: an error that this share of new rows stays within."""
        return self.errors[min(math.ceil(coverage * (len(self.errors) + 1)), len(self.errors)) - 1]


def reweighted(probabilities: Floats, factors: Floats | list[float]) -> Floats:
    odds: Floats = probabilities * factors
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


def soften(probabilities: Floats, temperature: float) -> Floats:
    odds = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    softened: Floats = odds / odds.sum(axis=1, keepdims=True)
    return softened
