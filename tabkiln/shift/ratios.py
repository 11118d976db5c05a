"""Covariate shift: how much likelier each row is among the new rows than among the old.

A classifier is trained to tell the two apart, and each row's ratio comes from a fold without it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from tabkiln.model.model import Brief
from tabkiln.model.target import Classes
from tabkiln.model.validation import out_of_fold
from tabkiln.shift.sides import Sides, sample
from tabkiln.specs import CrossValidation, Params
from tabkiln.tables.encoding import Encoder, Input
from tabkiln.tables.table import Floats
from tabkiln.training import folds
from tabkiln.training.examples import Examples
from tabkiln.training.metrics import Metric
from tabkiln.training.recipes import settle
from tabkiln.training.runner import Runner
from tabkiln.training.selection import Selector
from tabkiln.training.study import Leg
from tabkiln.training.train import assemble

_MOST_ROWS = 10_000  # of each side, to train on
_FOLDS = 4
_FURTHEST = 15.0


@dataclass(frozen=True)
class Ratios:
    """Logarithms of the ratio."""

    examples: Floats  # of every training row
    old: Floats
    new: Floats

    @classmethod
    def learn(
        cls,
        sides: Sides,
        training: Examples,
        left_out: Collection[str],
        is_linear: bool,
        runner: Runner,
        progress: float,
    ) -> Self:
        both, count, seed = _both(sides, training, left_out), len(training), runner.study.seed
        numbers, codes = both.numbers.numpy(), both.codes.numpy()
        random = np.random.default_rng(seed)
        homes = folds.deal(folds.copies(numbers, codes), both.targets.numpy(), _FOLDS, random)
        rows = np.concatenate(
            [sample(count, _MOST_ROWS, seed), count + sample(len(sides.new), _MOST_ROWS, seed)]
        )
        taught = both.subset(rows)
        taught = taught.with_class_weights(1 / np.bincount(taught.targets.numpy()))
        study = runner.study.of(taught, folds.by_home(homes[rows]), Metric("log_loss"))
        runner = replace(runner, study=study)
        kinds = _kinds(len(taught))[: 1 if is_linear else 2]
        trials = [settle(params, taught, -number) for number, params in enumerate(kinds, 1)]
        legs = [Leg(trial, study.folds, trial.epochs, timed=False) for trial in trials]
        results = runner.run(legs, progress)
        choice = Selector(study, runner.shelf, results, blended=True).choose(calibration="always")
        brief = Brief(metric="log_loss", positive=None, cv=CrossValidation(), weight_column=None)
        chances = out_of_fold(
            assemble(runner, choice.results, choice.readout, brief), numbers, codes, homes
        )
        logs = np.diff(np.log(chances + math.exp(-_FURTHEST)))[:, 0]
        return cls(logs[:count], logs[sides.old.rows], logs[count:])

    def weights(self, clip: float) -> Floats:
        """For every training row. Those that are not clipped are scaled to make the mean near 1."""
        ratios = np.exp(self.examples)
        weights: Floats = np.minimum(ratios / np.minimum(ratios, 10 * clip).mean(), clip)
        return weights

    def outside(self) -> float:
        """The share of new rows that next to no old rows resemble."""
        return float(np.mean(self.new > max(np.sort(self.old)[-5], math.log(10))))


def _kinds(rows: int) -> list[Params]:
    """A straight line is hard to beat on few rows, so the network is blended with one."""
    batch_size = 128 if rows < 4000 else 512
    steps = math.ceil(0.75 * rows / batch_size)
    linear, network = (max(3, math.ceil(wanted / steps)) for wanted in (200, 250))
    return [
        Params(family="linear", learning_rate=0.05, batch_size=batch_size, epochs=linear),
        Params(
            hidden=[32, 32],
            frequency=0.2,
            learning_rate=0.015,
            batch_size=batch_size,
            epochs=network,
        ),
    ]


def _both(sides: Sides, training: Examples, left_out: Collection[str]) -> Examples:
    """All the training rows and then the new ones, labelled by side, with rare levels pooled."""
    known, new = sides.encoder, sides.new
    places = [i for i, measure in enumerate(known.measures) if measure.column not in left_out]
    numbers = np.concatenate([training.numbers.numpy()[:, places], new.numbers[:, places]])
    gaps = np.isnan(numbers)
    has_gaps = np.count_nonzero(gaps, axis=0) > 0
    measures = [
        known.measures[place].model_copy(update={"has_gaps": bool(flag)})
        for place, flag in zip(places, has_gaps, strict=True)
    ]
    inputs, codes = [], np.empty((len(numbers), 0), np.int32)
    for place, column in enumerate(known.categories):
        if column.name not in left_out:
            every = np.concatenate([training.codes.numpy()[:, place], new.codes[:, place]])
            pooled = sides.pooled(place)
            codes = np.column_stack([codes, pooled[every]])
            inputs.append(
                Input(name=column.name, type="category", levels=[None] * (pooled.max() + 1))
            )
    is_new = np.arange(len(numbers)) >= len(training)
    return Examples(
        Encoder(inputs=inputs, measures=measures),
        Classes(name="side", labels=["old", "new"]),
        table_rows=len(numbers),
        source_rows=np.arange(len(numbers)),
        truth=is_new.astype(float),
        row_weights=np.ones(len(numbers)),
        class_weights=None,
        numbers=torch.from_numpy(np.column_stack([numbers, gaps[:, has_gaps]])),
        codes=torch.from_numpy(codes),
        targets=torch.from_numpy(is_new.astype(np.int64)),
        weights=torch.ones(len(numbers)),
        warnings=[],
    )
