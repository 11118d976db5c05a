"""Decides, at each check, whether a member's weights are the ones to keep.

A row that had helped to choose the epoch would flatter the score. So three choices run side by
side: all the validation rows choose the weights, and each half chooses the other half's outputs.
"""

import math

import numpy as np

from tabkiln.tables.table import Floats
from tabkiln.training.records import Record
from tabkiln.training.trials import Trial

_ALL, _EVEN, _ODD = slice(None), slice(0, None, 2), slice(1, None, 2)
# The tuned recipe takes a later network over a slightly better early one. Its extra errors are
# from overconfidence, which averaging the folds removes.
_CLASS_SLACK = 1.03


def mean_loss(losses: Floats, weights: Floats) -> float:
    return float((losses * weights).sum() / weights.sum()) if len(losses) else math.nan


def choices(
    trial: Trial, record: Record, losses: Floats, weights: Floats
) -> tuple[bool, list[slice]]:
    """Whether to keep this check's weights, and for which validation rows to keep its outputs."""
    if not trial.keeps_best or len(losses) < 2:
        return True, [_ALL]
    is_regression = trial.architecture.outputs == 1
    measure = _tempered if trial.is_tuned and is_regression else mean_loss
    slack = _CLASS_SLACK if trial.early_stopping is None and not is_regression else 1.0
    wins = []
    for place, part in enumerate((_ALL, _EVEN, _ODD)):
        loss, lowest = measure(losses[part], weights[part]), record.lowest_losses[place]
        wins.append(loss < lowest * slack or lowest == math.inf)
        record.lowest_losses[place] = min(lowest, loss)
    return wins[0], [other for other, won in zip((_ODD, _EVEN), wins[1:], strict=True) if won]


def _tempered(squares: Floats, weights: Floats) -> float:
    """Huber's loss, so that one wild row does not choose the epoch."""
    knee = 2 * mean_loss(squares, weights)
    return mean_loss(np.where(squares < knee, squares, 2 * np.sqrt(squares * knee) - knee), weights)
