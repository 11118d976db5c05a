"""What is written down as a network trains, and how a trial's folds are summed up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from tabkiln.training.report import CurvePoint, TrialReport, TrialStatus
from tabkiln.training.study import Leg
from tabkiln.training.trials import Trial

_MOST_CURVE_POINTS = 100


class Check(BaseModel, ser_json_inf_nan="constants"):
    epoch: int
    train_loss: float
    validation_loss: float
    gradient_norms: list[float]


class Record(BaseModel, ser_json_inf_nan="constants"):
    """One member's history. The last four fields are about the weights that it kept."""

    first_gradient_norms: list[float] = []
    checks: list[Check] = []
    # The lowest yet of the loss that chooses the epoch: on all, the even and the odd rows.
    lowest_losses: list[float] = [math.inf] * 3
    kept_epoch: int = 0
    finished: bool = False  # stopped early, converged or blew up
    out_of_time: bool = False
    score: float = math.nan
    loss: float = math.nan
    train_score: float = math.nan
    train_loss: float = math.nan


@dataclass(frozen=True)
class Result:
    leg: Leg
    records: list[Record]  # one for each fold

    @property
    def trial(self) -> Trial:
        return self.leg.trial

    @property
    def diverged(self) -> bool:
        """Not finite, or ten times as bad as a network that has learned nothing."""
        untrained = max(1.0, math.log(self.trial.architecture.outputs))
        return not all(record.train_loss < 10 * untrained for record in self.records)

    def mean(self, field: str) -> float:
        return mean(getattr(record, field) for record in self.records)

    def rank(self, sign: int, without_fold: int | None = None) -> tuple[float, ...]:
        """Lower is better. The loss decides where the scores tie or are undefined."""
        records = [record for k, record in enumerate(self.records) if k != without_fold]
        figures = sign * mean(r.score for r in records), mean(r.loss for r in records)
        return (self.diverged, *(math.inf if math.isnan(x) else x for x in figures))

    def report(self) -> TrialReport:
        status: TrialStatus = "succeeded"
        if self.diverged:
            status = "diverged"
        elif any(record.out_of_time for record in self.records):
            status = "stopped"
        elif self.leg.stop < self.trial.epochs:
            status = "pruned"
        scores = [math.nan if self.diverged else record.score for record in self.records]
        points = self.curve()
        return TrialReport(
            number=self.trial.number,
            params=self.trial.params,
            status=status,
            score=mean(scores),
            std=spread(scores),
            folds=list(scores),
            train_score=math.nan if self.diverged else self.mean("train_score"),
            curve=[CurvePoint.model_validate(point, from_attributes=True) for point in points],
            gradient_norms=[list(norms) for norms in self.gradient_norms()],
        )

    def so_far(self) -> TrialReport:
        return self.report().model_copy(update={"status": "running"})

    def curve(self) -> list[Check]:
        """The mean of the folds that were still training at each check."""
        by_epoch: dict[int, list[Check]] = {}
        for record in self.records:
            for check in record.checks:
                by_epoch.setdefault(check.epoch, []).append(check)
        epochs = sorted(by_epoch)
        return [
            Check(
                epoch=epoch,
                train_loss=_average([check.train_loss for check in by_epoch[epoch]]),
                validation_loss=_average([check.validation_loss for check in by_epoch[epoch]]),
                gradient_norms=_by_layer([check.gradient_norms for check in by_epoch[epoch]]),
            )
            for epoch in epochs[:: -math.ceil(len(epochs) / _MOST_CURVE_POINTS)][::-1]
        ]

    def gradient_norms(self) -> list[list[float]]:
        first = _by_layer([record.first_gradient_norms for record in self.records])
        return [first, *(check.gradient_norms for check in self.curve())] if first else []


def mean(numbers: Iterable[float]) -> float:
    """Of the numbers that are defined."""
    defined = [number for number in numbers if not math.isnan(number)]
    return _average(defined) if defined else math.nan


def spread(numbers: Sequence[float]) -> float:
    finite = [number for number in numbers if math.isfinite(number)]
    with np.errstate(over="ignore"):
        return float(np.std(finite, ddof=1)) if len(finite) > 1 else math.nan


def _average(numbers: Sequence[float]) -> float:
    return sum(numbers) / len(numbers)


def _by_layer(norms: list[list[float]]) -> list[float]:
    return [_average(layer) for layer in zip(*filter(None, norms), strict=True)]
