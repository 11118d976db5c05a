"""A trained model: raw cells in, the user's own labels out."""

from dataclasses import dataclass

import numpy as np
import torch

from tabkiln.errors import InvalidInputError
from tabkiln.model.network import CHUNK_ROWS, Network
from tabkiln.model.readout import Readout
from tabkiln.model.target import Classes, Target
from tabkiln.specs import Label
from tabkiln.tables.encoding import Encoder, Floats
from tabkiln.tables.table import Table


@dataclass(frozen=True)
class Prediction:
    values: list[Label]
    warnings: list[str]
    probabilities: Floats | None = None  # (rows, classes)
    intervals: Floats | None = None  # (rows, 2)


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    target: Target
    networks: list[Network]  # a stack for each trial that is served
    readout: Readout

    def predict(self, table: Table, interval: float | None = None) -> Prediction:
        target = self.target
        if interval is not None and isinstance(target, Classes):
            raise InvalidInputError("interval is for regression, but this model predicts classes.")
        encoded = self.encoder.encode(table)
        chunks = zip(
            torch.from_numpy(encoded.numbers).unsqueeze(0).split(CHUNK_ROWS, dim=1),
            torch.from_numpy(encoded.codes).unsqueeze(0).split(CHUNK_ROWS, dim=1),
            strict=True,
        )
        blended = np.concatenate([self._blend(*chunk) for chunk in chunks])
        if isinstance(target, Classes):
            places = self.readout.favour(blended).argmax(axis=1).tolist()
            return Prediction([target.labels[i] for i in places], encoded.warnings, blended)
        intervals = None
        if interval is not None:
            margin = self.readout.margin(interval)
            intervals = target.answers(blended[:, None] + [-margin, margin])
        return Prediction(target.answers(blended).tolist(), encoded.warnings, intervals=intervals)

    def _blend(self, numbers: torch.Tensor, codes: torch.Tensor) -> Floats:
        outputs = (network.unscale(network.forward(numbers, codes)) for network in self.networks)
        return self.readout.blend(
            [self.target.pool(each.nan_to_num_().double().numpy()) for each in outputs]
        )
