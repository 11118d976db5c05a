"""What an online version serves: its trained parent, if it has one, and what the stream taught.

Six opinions are mixed: the parent's, two small networks', and three of the neighbours'. One network
learns the target from the latest rows. The other has a longer memory, and learns what to add to the
parent. The mix takes over from the parent only as far as it has proved better.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabkiln.model.model import Model, Prediction
from tabkiln.model.network import CHUNK_ROWS
from tabkiln.model.readout import Readout, reweighted
from tabkiln.model.stored import prefixed
from tabkiln.model.target import Classes
from tabkiln.online.learned import Learned, Rows
from tabkiln.online.neighbours import Keys, Neighbours
from tabkiln.tables.encoding import Encoded
from tabkiln.tables.levels import UNKNOWN
from tabkiln.tables.table import Floats, Table

_FURTHEST = 8.0  # spreads from the center, past which a target is learned as if it were there
_LEAST_PROBABILITY = 1e-4  # so that no certainty of the parent's is too deep to unlearn


@dataclass(frozen=True)
class Judgement:
    """Arrays end in (outputs, rows), and hold logits or standardised values."""

    keys: Keys
    opinions: Floats
    mixed: Floats


@dataclass(kw_only=True)
class OnlineModel(Learned):
    """The parent's answers are the last columns of its rows' `numbers`."""

    parent: Model | None
    neighbours: Neighbours
    errors: Floats  # the latest absolute errors of a regression, in the target's network units
    evidence: float = 0.0  # the log-odds that the mix is better than the parent
    last_label: float = math.nan

    def add_outputs(self, count: int) -> None:
        errors = np.pad(self.neighbours.errors, [(0, count), (0, 0)])
        self.neighbours = replace(self.neighbours, errors=errors)

    def own_arrays(self) -> dict[str, NDArray[Any]]:
        scalars = np.array([self.evidence, self.last_label])
        return {"errors": self.errors, "scalars": scalars} | prefixed("neighbours", self.neighbours)

    def predict(self, table: Table, interval: float | None = None) -> Prediction:
        encoded = self.encode(table)
        return self.read_out(self.answer(encoded), interval, encoded.warnings)

    def answer(self, encoded: Encoded) -> Floats:
        return self.blend(self.rows(encoded))

    @property
    def work(self) -> int:
        own = len(self.network.weights) * self.network.architecture.work
        return own + (self.parent.work if self.parent else 0)

    def read_out(self, blended: Floats, interval: float | None, warnings: list[str]) -> Prediction:
        if self.parent is None and not self.step:
            warnings = ["The model has learned nothing yet."]
        readout = self.readout
        if interval is not None:
            readout = Readout(shares=[1], errors=np.sort(self.errors).tolist() or [0])
        return Prediction.read_out(self.target, readout, blended, interval, warnings)

    @property
    def readout(self) -> Readout:
        """Classes are picked as the parent picks them."""
        factors = self.parent and self.parent.readout.class_factors
        return Readout(shares=[1], class_factors=self._for_each_class(factors) if factors else None)

    def rows(self, encoded: Encoded) -> Rows:
        if self.parent is None:
            return super().rows(encoded)
        counts = [len(column.levels) for column in self.parent.encoder.categories]
        known = np.where(encoded.codes < counts, encoded.codes, np.int32(UNKNOWN))
        answers = self.parent.blend(encoded.numbers.astype(np.float32), known)
        if isinstance(self.target, Classes):
            answers = np.log(self._tilted(answers, -1) + _LEAST_PROBABILITY)
        return Rows(np.column_stack([encoded.numbers, answers]), encoded.codes)

    def blend(self, rows: Rows) -> Floats:
        """Probabilities (rows, classes), or values in the target's network units."""
        chunks = [rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS)]
        return np.concatenate(
            [self.serve(self.inherited(c), self.own(self.judge(c).mixed)) for c in chunks]
        )

    def judge(self, rows: Rows, lags: NDArray[np.int64] | None = None) -> Judgement:
        features = self.features(rows)
        keys = np.ascontiguousarray(features.numpy()[-1].T)
        opinions = np.concatenate(
            [
                self.base(rows.numbers)[None],
                self.network.outputs(features).numpy(),
                self.neighbours.opinions(keys, lags),
            ]
        )
        return Judgement(keys, opinions, self.mixer.mix(opinions))

    def base(self, numbers: Floats) -> Floats:
        """The parent's opinion, (outputs, rows)."""
        answers = numbers[:, self.encoder.width :].T
        if not isinstance(self.target, Classes):
            return self.standardised(answers) if len(answers) else np.zeros((1, len(numbers)))
        base = np.full((self.target.outputs, len(numbers)), math.log(_LEAST_PROBABILITY))
        base[: len(answers)] = answers
        return base

    def standardised(self, values: Floats) -> Floats:
        return np.minimum(np.maximum((values - self.center) / self.spread, -_FURTHEST), _FURTHEST)

    def own(self, mixed: Floats) -> Floats:
        """A mix's answers, (outputs, rows): probabilities, or values in network units."""
        if not isinstance(self.target, Classes):
            return mixed * self.spread + self.center
        odds = np.exp(mixed - mixed.max(axis=0))
        probabilities: Floats = odds / odds.sum(axis=0)
        return probabilities

    def inherited(self, rows: Rows) -> Floats | None:
        """The parent's answers, in the same form."""
        if self.parent is None:
            return None
        if not isinstance(self.target, Classes):
            return rows.numbers[:, self.encoder.width :].T
        return np.maximum(np.exp(self.base(rows.numbers)) - _LEAST_PROBABILITY, 0)

    def serve(self, inherited: Floats | None, own: Floats) -> Floats:
        """The parent's answers and the mix's, each as far as it is trusted, in `blend`'s form."""
        if inherited is not None:
            own = inherited + (own - inherited) / (1 + math.exp(-self.evidence))
        return self.as_blend(own)

    def as_blend(self, answers: Floats) -> Floats:
        return self._tilted(answers.T, 1) if isinstance(self.target, Classes) else answers[0]

    def _tilted(self, probabilities: Floats, power: int) -> Floats:
        """The stream is learned as it comes, and the parent's class weights are applied after."""
        if self.parent is None or (weights := self.parent.readout.class_weights) is None:
            return probabilities
        factors = np.array(self._for_each_class(weights)[: probabilities.shape[1]])
        return reweighted(probabilities, factors**power)

    def _for_each_class(self, factors: list[float]) -> list[float]:
        return factors + [sum(factors) / len(factors)] * (self.target.outputs - len(factors))
