"""A trained model: raw cells in, the user's own labels out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError
from tabkiln.model.network import CHUNK_ROWS, Network
from tabkiln.model.readout import Readout
from tabkiln.model.target import Classes, Target
from tabkiln.specs import CrossValidation, Label, MetricName, Params
from tabkiln.tables.encoding import Encoder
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


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    target: Target
    networks: list[Network]  # a stack for each trial that is served
    readout: Readout
    brief: Brief

    def predict(self, table: Table, interval: float | None = None) -> Prediction:
        encoded = self.encoder.encode(table)
        return self.read_out(self.blend(encoded.numbers, encoded.codes), interval, encoded.warnings)

    def read_out(self, blended: Floats, interval: float | None, warnings: list[str]) -> Prediction:
        return Prediction.read_out(self.target, self.readout, blended, interval, warnings)

    def blend(self, numbers: NDArray[np.floating[Any]], codes: NDArray[np.int32]) -> Floats:
        """For encoded rows: probabilities (rows, classes), or values in the networks' units."""
        chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(codes), CHUNK_ROWS))
        return np.concatenate(
            [
                self._blend(
                    torch.from_numpy(numbers[None, rows]), torch.from_numpy(codes[None, rows])
                )
                for rows in chunks
            ]
        )

    def _blend(self, numbers: torch.Tensor, codes: torch.Tensor) -> Floats:
        outputs = (network.unscale(network.forward(numbers, codes)) for network in self.networks)
        return self.readout.blend(
            [self.target.pool(each.nan_to_num_().double().numpy()) for each in outputs]
        )
