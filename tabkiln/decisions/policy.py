"""What a policy has learned, and the probability that it gives each action.

An action's reward is a mix of four opinions: its mean, its ridge regression's, and the two online
networks', which have an output for each action. The mix follows how each has lately predicted, so
noisy rewards get the simple ones. An action gets a bonus where it has seen little.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tabkiln.decisions.ridges import Ridges
from tabkiln.model.stored import prefixed
from tabkiln.model.target import Classes
from tabkiln.online.learned import Learned, Rows
from tabkiln.specs import Label
from tabkiln.tables.table import Floats

Allowed = NDArray[np.bool_]  # (rows, actions)

_ROW_BONUS = 0.3  # spreads of the reward, for each unit of a ridge's doubt
_ACTION_BONUS = 2.0  # standard errors of the action's mean
_GREED = 100  # SquareCB's gamma, for each square root of the rewards seen


@dataclass(kw_only=True)
class Policy(Learned):
    target: Classes  # the actions
    ridges: Ridges
    noise: float = 1.0  # the mean squared error of late, in spreads

    def add_outputs(self, count: int) -> None:
        self.ridges = self.ridges.with_more(count)

    def own_arrays(self) -> dict[str, NDArray[Any]]:
        return {"noise": np.array([self.noise])} | prefixed("ridges", self.ridges)

    def with_later(self, actions: list[Label]) -> Classes:
        """Its actions, and any at the end of this list that it has yet to learn of."""
        more = actions[self.target.outputs :]
        return self.target.with_labels(more) if more else self.target

    def terms(self, rows: Rows) -> Floats:
        """For the ridges: the numbers as the networks see them, and the levels."""
        scaled = self.network.scaled(torch.from_numpy(rows.numbers[None])).numpy()[0].T
        return self.ridges.terms(Rows(scaled[:, : len(self.encoder.measures)], rows.codes))

    def opinions(self, rows: Rows) -> tuple[Floats, Floats]:
        """(opinions, actions, rows) in spreads, the later ones less the first; and the doubts."""
        means, fitted, doubts = self.ridges.estimate(self.terms(rows), self.center)
        outputs = self.network.outputs(self.features(rows)).numpy()
        opinions = np.concatenate([np.zeros_like(fitted)[None], [fitted / self.spread], outputs])
        opinions[0] = means / self.spread
        opinions[1:] -= opinions[0]
        return opinions, doubts

    def rewards(self, rows: Rows) -> Floats:
        """What is expected of each action, (rows, actions)."""
        return self.center + self.spread * self.mixer.mix(self.opinions(rows)[0]).T

    def probabilities(self, rows: Rows, allowed: Allowed, exploration: float) -> Floats:
        """SquareCB's, with the share `exploration` spread evenly. (rows, actions)

        `allowed` may have more actions than have been learned of.
        """
        hopes = np.where(allowed, self._hopes(rows, allowed.shape[1]), -np.inf)
        gaps = np.where(allowed, hopes.max(axis=1, keepdims=True) - hopes, 0)
        count, is_best = allowed.sum(axis=1, keepdims=True), allowed & (gaps == 0)
        others = (allowed & ~is_best) / (count + _GREED * math.sqrt(self.step) * gaps)
        left = (1 - others.sum(axis=1, keepdims=True)) / is_best.sum(axis=1, keepdims=True)
        return np.asarray(
            (1 - exploration) * (others + is_best * left) + exploration * allowed / count
        )

    def _hopes(self, rows: Rows, actions: int) -> Floats:
        """(rows, actions). An action that is still unknown here is hoped to be as good as any."""
        opinions, doubts = self.opinions(rows)
        errors = np.sqrt(self.noise / (self.ridges.counts[:, None] + 1))
        hopes = self.mixer.mix(opinions) + _ROW_BONUS * doubts + _ACTION_BONUS * errors
        unknown = np.broadcast_to(hopes.max(axis=0), (actions - len(hopes), len(rows)))
        return np.concatenate([hopes, unknown]).T


def draw(probabilities: Floats, random: np.random.Generator) -> NDArray[np.int64]:
    """An action for each row, and never one whose probability is 0."""
    ends = probabilities.cumsum(axis=1)
    return np.asarray((ends > ends[:, -1:] * random.random((len(ends), 1))).argmax(axis=1))
