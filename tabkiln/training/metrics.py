"""Scores, in the target's own units. Answers are values (rows,) or probabilities (rows, classes).

The common metrics are a line of NumPy each: scikit-learn spends a millisecond a call on checking
its input, which in a search of small networks is as long as training them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tabkiln.specs import MetricName, Task
from tabkiln.tables.table import Floats

METRIC_TASKS: dict[MetricName, Task] = {
    "rmse": "regression",
    "mae": "regression",
    "r2": "regression",
    "log_rmse": "regression",
    "log_loss": "classification",
    "accuracy": "classification",
    "balanced_accuracy": "classification",
    "auc": "classification",
    "f1": "classification",
}
USUAL_METRICS: dict[Task, tuple[MetricName, ...]] = {  # the first is the default
    "regression": ("rmse", "mae"),
    "classification": ("log_loss", "accuracy"),
}


@dataclass(frozen=True)
class Metric:
    name: MetricName
    positive: int | None = None  # the class that F1 is about, where there are two

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return 1 if self.name in ("rmse", "mae", "log_rmse", "log_loss") else -1

    def __call__(self, truth: Floats, answers: Floats, weights: Floats) -> float:
        """The score, or NaN where these rows leave it undefined."""
        if not len(truth):
            return math.nan
        with np.errstate(all="ignore"):
            if self.name == "f1":
                return _f1(truth, answers, weights, self.positive)
            return float(_SCORERS[self.name](truth, answers, weights))


def usual_with(own: MetricName) -> list[MetricName]:
    return list(dict.fromkeys((own, *USUAL_METRICS[METRIC_TASKS[own]])))


def scores_by(
    names: Sequence[MetricName],
    positive: int | None,
    truth: Floats,
    answers: Floats,
    favoured: Floats,
    weights: Floats,
) -> dict[MetricName, float]:
    """`favoured` is what picks the class, where that is not the likeliest."""
    return {
        name: Metric(name, positive)(
            truth, answers if name in ("log_loss", "auc") else favoured, weights
        )
        for name in names
    }


def effective_rows(weights: Floats | NDArray[np.int64]) -> float:
    """How many rows of equal weight would give a mean as exact."""
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


def _mean(values: Floats, weights: Floats) -> float:
    return float(values @ weights / weights.sum())


def _rmse(truth: Floats, answers: Floats, weights: Floats) -> float:
    return math.sqrt(_mean((answers - truth) ** 2, weights))


def _mae(truth: Floats, answers: Floats, weights: Floats) -> float:
    return _mean(np.abs(answers - truth), weights)


def _r2(truth: Floats, answers: Floats, weights: Floats) -> float:
    if truth.min() == truth.max():
        return math.nan
    variance = _mean((truth - _mean(truth, weights)) ** 2, weights)
    return float(1 - np.divide(_mean((answers - truth) ** 2, weights), variance))


def _log_rmse(truth: Floats, answers: Floats, weights: Floats) -> float:
    # A model trained on the raw target can answer below zero, where there is no logarithm.
    return _rmse(np.log(truth), np.log(np.where(answers <= 0, truth.min(), answers)), weights)


def _log_loss(truth: Floats, answers: Floats, weights: Floats) -> float:
    picked = answers[np.arange(len(truth)), truth.astype(int)]
    return _mean(-np.log(picked.clip(min=np.finfo(float).eps)), weights)


def _accuracy(truth: Floats, answers: Floats, weights: Floats) -> float:
    return _mean(answers.argmax(axis=1) == truth, weights)


def _tallies(truth: Floats, answers: Floats, weights: Floats) -> Floats:
    """For each class, the weight of its rows, of the rows given to it, and of those in both."""
    actual, given = truth.astype(int), answers.argmax(axis=1)
    pairs = [(actual, weights), (given, weights), (actual, weights * (actual == given))]
    return np.array([np.bincount(*pair, minlength=answers.shape[1]) for pair in pairs], float)


def _balanced_accuracy(truth: Floats, answers: Floats, weights: Floats) -> float:
    actual, _, right = _tallies(truth, answers, weights)
    return float(np.nanmean(right / actual))


def _f1(truth: Floats, answers: Floats, weights: Floats, positive: int | None) -> float:
    actual, given, right = _tallies(truth, answers, weights)
    each = 2 * right / (actual + given)
    return float(np.nanmean(each) if positive is None else each[positive])


def _auc(truth: Floats, answers: Floats, weights: Floats) -> float:
    """The mean, over the classes present, of each one's area against all the others."""
    areas = []
    for label in np.unique(truth).astype(int):
        _, ranks = np.unique(answers[:, label], return_inverse=True)
        hits = np.bincount(ranks, weights * (truth == label))
        misses = np.bincount(ranks, weights * (truth != label))
        areas.append(hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum()))
    return float(np.mean(areas))


_SCORERS: dict[MetricName, Callable[[Floats, Floats, Floats], float]] = {
    "rmse": _rmse,
    "mae": _mae,
    "r2": _r2,
    "log_rmse": _log_rmse,
    "log_loss": _log_loss,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "auc": _auc,
}
