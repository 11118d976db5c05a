"""What other choices would have earned, from logged rewards and their importance weights.

A good policy seldom strays, so a few decisions carry huge weights, and a normal interval covers
far too little. Sums are given gamma intervals with room for one more of the heaviest terms (Fay
and Feuer's, for weighted counts), and what the weights leave uncovered may have had any reward.
"""

import math

import numpy as np
from scipy.special import gammaincinv

from tabkiln.decisions.report import Estimate, Estimates
from tabkiln.errors import NoSupportError
from tabkiln.tables.table import Floats
from tabkiln.training.metrics import effective_rows

_TAIL = 0.025
_MOST_IMPOSSIBLE = 0.05  # of the choices: that the log could not have made,
_MOST_UNSEEN = 0.25  # and that it happens not to have
_LEAST_ROWS = 5  # effective ones


def require_support(weights: Floats, probabilities: Floats) -> None:
    """Where the log could have made every choice, the weights have a mean of 1."""
    if (impossible := np.mean((probabilities == 1) * (1 - weights))) > _MOST_IMPOSSIBLE:
        raise NoSupportError(
            f"The log has no support for {impossible:.0%} of these choices: it was certain to take "
            "another action there."
        )
    if not weights.any():
        raise NoSupportError(
            "The log has no support: no decision with a reward made these choices."
        )
    if weights.mean() + _margins(weights, weights.max(), 0)[1] < 1 - _MOST_UNSEEN:
        raise NoSupportError(
            f"The log has no support for about {1 - weights.mean():.0%} of these choices: it never "
            "or hardly ever made them. Log more decisions, with more exploration."
        )
    if (rows := effective_rows(weights)) < _LEAST_ROWS:
        raise NoSupportError(
            f"The log has too little support: it is worth {rows:.1f} decisions, and an estimate "
            f"needs {_LEAST_ROWS}. Log more decisions, with more exploration."
        )


def estimate(weights: Floats, rewards: Floats, logged: Floats, chosen: Floats) -> Estimates:
    """A reward model expected `logged` of the action taken, and `chosen` of the other choice."""
    normalised, zeros = float(weights @ rewards / weights.sum()), np.zeros_like(rewards)
    uncovered = max(0.0, 1 - weights.mean())
    low, high = rewards.min(), rewards.max()

    def corrected(guesses: Floats, weights: Floats, expected: Floats) -> Estimate:
        """Each estimator is a guess, plus the weighted error of what it expected."""
        terms = guesses + weights * (rewards - expected)
        above, below = np.maximum(high - expected, 0), np.maximum(expected - low, 0)
        down, up = _margins(terms, (weights * above).max(), (weights * below).max())
        value = float(terms.mean())
        least = max(value - down - uncovered * below.max(), min(low, value))
        most = min(value + up + uncovered * above.max(), max(high, value))
        return Estimate(value=value, interval=(least, most))

    return Estimates(
        inverse_propensity=corrected(zeros, weights, zeros),
        self_normalised=corrected(zeros + normalised, weights / weights.mean(), zeros + normalised),
        doubly_robust=corrected(chosen, weights, logged),
    )


def _margins(terms: Floats, rise: float, fall: float) -> tuple[float, float]:
    """Below and above the terms' mean, if one more might add `rise` or take away `fall`."""
    away = terms - terms.mean()
    less_gain, more_gain = _sum_margins(away[away > 0], rise)
    less_loss, more_loss = _sum_margins(-away[away < 0], fall)
    down, up = math.hypot(less_gain, more_loss), math.hypot(more_gain, less_loss)
    return down / len(terms), up / len(terms)


def _sum_margins(parts: Floats, extra: float) -> tuple[float, float]:
    def quantile(parts: Floats, level: float) -> float:
        if not parts.any():
            return 0.0
        shape = effective_rows(parts / parts.max())
        return float(gammaincinv(shape, level) * parts.sum() / shape)

    total = float(parts.sum())
    return total - quantile(parts, _TAIL), quantile(np.append(parts, extra), 1 - _TAIL) - total
