"""Concept shift: the model does worse on labelled new rows than on old rows that are like them."""

import numpy as np

from tabkiln.model.target import Classes, Target
from tabkiln.shift.sides import Sides
from tabkiln.tables.table import Floats

_SURE = 2.6  # standard errors
_WORSE = 0.1  # as a share of the old loss
_BIAS = 0.2  # as a share of the old errors' spread
_LEAST_LOSS = 0.05  # in nats; a model that is hardly ever wrong must be wrong a little more


def has_changed(sides: Sides, target: Target, old: Floats, new: Floats, weights: Floats) -> bool:
    """`old` and `new` are the answers, already adjusted for whatever `weights` explain."""
    labelled = ~np.isnan(sides.new.truth)
    sizes = sides.old.size(weights), sides.new.size(labelled.astype(float))
    pairs = (old, sides.old.truth), (new[labelled], sides.new.truth[labelled])
    if isinstance(target, Classes):
        (losses, surprises, errors), (_, new_surprises, new_errors) = (
            _of_classes(*x) for x in pairs
        )
        usual = max(np.average(losses, weights=weights), _LEAST_LOSS)
    else:
        errors, new_errors = (target.to_network(truth)[:, None] - x[:, None] for x, truth in pairs)
        # A few wild rows are not a new concept.
        reach = 3 * np.quantile(
            np.abs(errors), 0.95, weights=weights[:, None], method="inverted_cdf"
        )
        errors, new_errors = (x.clip(-reach, reach) for x in (errors, new_errors))
        surprises, new_surprises = np.abs(errors), np.abs(new_errors)
        usual = np.average(surprises[:, 0], weights=weights)

    def rise(before: Floats, after: Floats) -> tuple[Floats, Floats, Floats]:
        """For each column: the rise in its mean, the noise in that, and its spread before."""
        mean = np.average(before, axis=0, weights=weights)
        variance = np.average((before - mean) ** 2, axis=0, weights=weights)
        noise = np.sqrt(variance / sizes[0] + np.maximum(variance, after.var(axis=0)) / sizes[1])
        return after.mean(axis=0) - mean, noise, np.sqrt(variance)

    worse, noise, _ = rise(surprises, new_surprises)
    if worse > np.maximum(_SURE * noise, _WORSE * usual):
        return True
    bias, noise, spread = rise(errors, new_errors)
    least = np.maximum(_BIAS * spread, 0.02 if isinstance(target, Classes) else 0)
    return bool((np.abs(bias) > np.maximum((_SURE + 1) * noise, least)).any())


def _of_classes(probabilities: Floats, truth: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's loss, how far that is above what the model expected, and its errors by class."""
    is_true = np.arange(probabilities.shape[1]) == truth[:, None]
    costs = -np.log(probabilities + 0.01)
    errors = is_true - probabilities
    return costs[is_true].clip(min=0), (costs * errors).sum(axis=1, keepdims=True), errors
