"""Running metrics. Only sums are kept, so that periods can be joined exactly."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tabkiln.online.forecasts import FORECASTERS
from tabkiln.online.report import Metrics, Scores
from tabkiln.specs import Task
from tabkiln.tables.table import Floats

PERIOD_ROWS = 200


class Sums(BaseModel):
    tallies: list[list[float]] = [[0.0] * 3] * len(FORECASTERS)  # see Forecast.tallies
    alarms: int = 0

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        tallies = np.sum([part.tallies for part in parts], axis=0)
        return cls(tallies=tallies.tolist(), alarms=sum(part.alarms for part in parts))

    @property
    def rows(self) -> int:
        return round(self.tallies[0][0])

    def add(self, tallies: Floats, alarms: NDArray[np.bool_]) -> None:
        self.tallies = (tallies.sum(axis=0) + self.tallies).tolist()
        self.alarms += int(np.count_nonzero(alarms))

    def metrics(self, task: Task, forecaster: int = 0) -> Metrics:
        rows, loss, other = self.tallies[forecaster]
        means = {"accuracy": other / (rows or 1), "log_loss": loss / (rows or 1)}
        if task == "regression":
            means = {"rmse": math.sqrt(means["log_loss"]), "mae": means["accuracy"]}
        return {name: mean if rows else None for name, mean in means.items()}

    def scores(self, task: Task) -> Scores:
        own, parent, last_label = (self.metrics(task, i) for i in range(len(FORECASTERS)))
        last_label.pop("log_loss", None)  # it gives no probabilities
        baselines = {"parent": parent, "last_label": last_label}
        return Scores(rows=self.rows, metrics=own, baselines=baselines, alarms=self.alarms)


class Period(BaseModel):
    number: int
    step: int
    sums: Sums


class Scoreboard(BaseModel):
    total: Sums = Field(default_factory=Sums)
    latest: Sums = Field(default_factory=Sums)  # of the period that is not yet full

    def add(self, tallies: Floats, alarms: NDArray[np.bool_], step: int) -> list[Period]:
        """Returns the periods that these rows fill. `step` is the version's, after the last."""
        filled, before = [], self.total.rows
        self.total.add(tallies, alarms)
        start = 0
        while start < len(tallies):
            end = start + PERIOD_ROWS - self.latest.rows
            self.latest.add(tallies[start:end], alarms[start:end])
            if end <= len(tallies):
                number, ended = (before + end) // PERIOD_ROWS, max(0, step - len(tallies) + end)
                filled.append(Period(number=number, step=ended, sums=self.latest))
                self.latest = Sums()
            start = end
        return filled
