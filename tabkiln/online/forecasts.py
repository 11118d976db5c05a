"""What was said of some rows before their labels were known, and how right it turned out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabkiln.model.model import Model, Prediction
from tabkiln.model.target import Classes, Target
from tabkiln.online.learned import Rows
from tabkiln.online.model import OnlineModel
from tabkiln.specs import LARGEST_VALUE
from tabkiln.tables.table import Floats, Table

FORECASTERS = ("model", "parent", "last_label")


@dataclass(frozen=True)
class Forecast:
    """By each of the forecasters, with NaN where one had nothing to say."""

    values: Floats  # (rows, forecasters): places among the classes, or the target's own values
    probabilities: Floats  # (rows, forecasters, classes), with no classes for a regression

    @classmethod
    def of(
        cls, model: Model | OnlineModel, blends: list[Floats], last_labels: Floats | float | None
    ) -> Self:
        """`blends` has the model's answers and, if there is one, its parent's."""
        target, rows = model.target, len(blends[0])
        classes = target.outputs if isinstance(target, Classes) else 0
        values = np.full((rows, len(FORECASTERS)), np.nan)
        probabilities = np.full((*values.shape, classes), np.nan)
        for place, blended in enumerate(blends):
            if classes:
                probabilities[:, place] = blended
                values[:, place] = model.readout.favour(blended).argmax(axis=1)
            else:
                values[:, place] = target.answers(blended)
        values[:, -1] = last_labels
        return cls(values, probabilities)

    @classmethod
    def online(
        cls, model: OnlineModel, rows: Rows, blended: Floats, last_labels: Floats | float | None
    ) -> Self:
        inherited = model.inherited(rows)
        blends = [blended] if inherited is None else [blended, model.as_blend(inherited)]
        return cls.of(model, blends, last_labels)

    def tallies(self, target: Target, truth: Floats) -> Floats:
        """(rows, forecasters, 3): a count of 1, the loss, and a hit or the absolute error.

        A class that the forecasters did not know of has a truth of NaN.
        """
        if isinstance(target, Classes):
            is_true = np.arange(target.outputs) == truth[:, None, None]
            given = (self.probabilities * is_true).sum(axis=2)
            losses, others = -np.log(np.fmax(given, 1e-15)), self.values == truth[:, None]
        else:
            with np.errstate(over="ignore"):
                others = np.minimum(np.abs(self.values - truth[:, None]), LARGEST_VALUE)
            losses = others**2
        tallies = np.stack([np.ones_like(losses), losses, others], axis=2)
        return np.where(np.isnan(self.values)[:, :, None], 0, tallies)


def foresee(
    model: Model | OnlineModel, table: Table, interval: float | None
) -> tuple[Prediction, Forecast]:
    """The model's prediction, and the record of it that a later label will be scored against."""
    encoded = model.encode(table)
    if isinstance(model, OnlineModel):
        blended = model.blend(rows := model.rows(encoded))
        forecast = Forecast.online(model, rows, blended, model.last_label)
    else:
        forecast = Forecast.of(model, [blended := model.answer(encoded)], None)
    return model.read_out(blended, interval, encoded.warnings), forecast
