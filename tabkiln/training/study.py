"""What all the trials of one job share, and the pieces of work that they are cut into."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from tabkiln.errors import InvalidInputError
from tabkiln.model.network import Scaling
from tabkiln.training.examples import Examples
from tabkiln.training.folds import Fold
from tabkiln.training.metrics import Metric
from tabkiln.training.scaling import fit_scaling
from tabkiln.training.trials import Trial

_MOST_WEIGHTS = 100_000_000  # they are stored as one value in the database


@dataclass(frozen=True)
class Leg:
    """A trial's training on some folds, from the end of one epoch to the end of another."""

    trial: Trial
    folds: tuple[Fold, ...]
    stop: int
    after: "Leg | None" = None
    timed: bool = True  # whether the time limit applies
    followed: bool = False  # whether the user sees its curve grow

    def __post_init__(self) -> None:
        if (weights := self.trial.architecture.size * len(self.folds)) > _MOST_WEIGHTS:
            raise InvalidInputError(
                f"The {len(self.folds)} folds' networks would have {weights:,} weights in all; "
                f"the limit is {_MOST_WEIGHTS:,}."
            )

    def is_in_time(self, deadline: float) -> bool:
        return not self.timed or time.monotonic() < deadline

    @property
    def start(self) -> int:
        return self.after.stop if self.after else 0

    @property
    def key(self) -> str:
        return f"{self.trial.number}_{self.folds[0].number}_{self.stop}"

    @property
    def members(self) -> list["Member"]:
        return [Member(self, fold) for fold in self.folds]


@dataclass(frozen=True)
class Member:
    """One network: a leg on one of its folds."""

    leg: Leg
    fold: Fold

    @property
    def trial(self) -> Trial:
        return self.leg.trial

    @property
    def key(self) -> str:
        return f"{self.trial.number}_{self.fold.number}_{self.leg.stop}"

    @property
    def shape(self) -> tuple[object, ...]:
        """Members can share a stack if these are equal."""
        lengths = (self.fold.epoch_rows, self.fold.validation_rows, self.leg.start, self.leg.stop)
        return (*self.trial.shape, *lengths)

    @cached_property
    def cost(self) -> float:
        """Roughly, multiplications in one forward pass over all of its batches."""
        epochs = self.leg.stop - self.leg.start
        return float(epochs * self.fold.epoch_rows * (self.trial.architecture.work + 5000))


@dataclass(frozen=True)
class Study:
    examples: Examples
    folds: tuple[Fold, ...]
    metric: Metric
    seed: int
    device: torch.device
    _scalings: dict[tuple[object, ...], Scaling] = field(default_factory=dict)

    def of(self, examples: Examples, folds: Sequence[Fold], metric: Metric) -> "Study":
        """Another study within the same job."""
        return Study(examples, tuple(folds), metric, self.seed, self.device)

    @cached_property
    def examples_on_device(self) -> Examples:
        return self.examples.to(self.device)

    def scaling(self, fold: Fold, trial: Trial) -> Scaling:
        if trial.origin:
            return trial.origin.scaling.member(fold.number % len(trial.origin.weights))
        architecture = trial.architecture
        key = (fold, architecture.degree, architecture.embedding is None)
        if key not in self._scalings:
            self._scalings[key] = fit_scaling(self.examples, fold.train, architecture)
        return self._scalings[key]

    def random(self, *purpose: int) -> np.random.Generator:
        """Randomness that depends on the seed and the purpose, and not on what ran before."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])

    def seed_for(self, *purpose: int) -> int:
        """The same, for torch's generators."""
        return int(self.random(*purpose).integers(2**63))
