"""A trained model: raw cells in, the user's own labels out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError
from tabkiln.model.frozen import Session
from tabkiln.model.network import Network
from tabkiln.model.readout import Readout
from tabkiln.model.target import Classes, Target
from tabkiln.specs import CrossValidation, Label, MetricName, Params
from tabkiln.tables.encoding import Encoded, Encoder
from tabkiln.tables.table import Floats, Table


@dataclass(frozen=True)
class Prediction:
    values: list[Label]
    warnings: list[str]
    probabilities: Floats | None = None  # (rows, classes)
    intervals: Floats | None = None  # (rows, 2)

    @classmethod
    def read_out(
        cls,
        target: Target,
        readout: Readout,
        blended: Floats,
        interval: float | None,
        warnings: list[str],
    ) -> Self:
        if isinstance(target, Classes):
            if interval is not None:
                raise InvalidInputError(
                    "interval is for regression, but this model predicts classes."
                )
            places = readout.favour(blended).argmax(axis=1).tolist()
            return cls([target.labels[i] for i in places], warnings, blended)
        intervals = None
        if interval is not None:
            margin = readout.margin(interval)
            intervals = target.answers(blended[:, None] + [-margin, margin])
        return cls(target.answers(blended).tolist(), warnings, intervals=intervals)


class Brief(BaseModel, frozen=True):
    """How a model was trained, for the jobs that go on from it."""

    metric: MetricName
    positive: int | None  # the place of the positive class
    cv: CrossValidation
    weight_column: str | None
    params: list[Params] = []  # of each stack of networks
    learned_shift: list[float] | None = None  # label-shift weights that it was retrained with


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    target: Target
    networks: list[Network]  # a stack for each trial that is served
    readout: Readout
    brief: Brief

    @cached_property
    def work(self) -> int:
        """Multiplications for one row."""
        return sum(len(network.weights) * network.architecture.work for network in self.networks)

    @property
    def step(self) -> int:
        """Only an online model takes updates, so this one stays at the step it began with."""
        return 0

    @property
    def is_label_corrected(self) -> bool:
        return bool(self.readout.shift_factors or self.brief.learned_shift)

    def predict(self, table: Table, interval: float | None = None) -> Prediction:
        encoded = self.encode(table)
        return self.read_out(self.answer(encoded), interval, encoded.warnings)

    def encode(self, table: Table) -> Encoded:
        return self.encoder.encode(table)

    def answer(self, encoded: Encoded) -> Floats:
        return self.blend(encoded.numbers, encoded.codes)

    def read_out(self, blended: Floats, interval: float | None, warnings: list[str]) -> Prediction:
        return Prediction.read_out(self.target, self.readout, blended, interval, warnings)

    def blend(self, numbers: NDArray[np.floating[Any]], codes: NDArray[np.int32]) -> Floats:
        """For encoded rows: probabilities (rows, classes), or values in the networks' units."""
        return self.session(numbers, codes)

    @cached_property
    def session(self) -> Session:
        return Session(self.networks, self.readout, isinstance(self.target, Classes))
