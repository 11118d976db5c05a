"""Simple models on the same folds, which give a score its meaning."""

import math
from dataclasses import dataclass

import numpy as np

from tabkiln.model.target import Classes
from tabkiln.specs import Params
from tabkiln.training.folds import Fold
from tabkiln.training.readouts import score
from tabkiln.training.recipes import settle
from tabkiln.training.records import Result, mean
from tabkiln.training.report import Baselines
from tabkiln.training.runner import Runner
from tabkiln.training.study import Leg, Study

_STEPS = 200


@dataclass(frozen=True)
class References:
    linear: Result
    # A small tuned network. Only beside it can a simple model be seen to miss something.
    probe: Result | None
    constant_score: float
    constant_loss: float

    def baselines(self) -> Baselines:
        return Baselines(constant=self.constant_score, linear=self.linear.report().score)


def run_references(runner: Runner, progress: float, with_probe: bool) -> References:
    study = runner.study
    rows = study.folds[-1].epoch_rows
    batch_size = 64 if rows < 10_000 else 512
    epochs = max(2, math.ceil(_STEPS / math.ceil(rows / batch_size)))
    kinds = [
        Params(family="linear", batch_size=batch_size, epochs=epochs),
        Params(
            hidden=[32], frequency=0.3, learning_rate=0.02, batch_size=batch_size, epochs=epochs
        ),
    ]
    trials = [
        settle(params, study.examples, -number)
        for number, params in enumerate(kinds[: 1 + with_probe], 1)
    ]
    legs = [Leg(trial, study.folds, epochs, timed=False) for trial in trials]
    linear, *probe = runner.run(legs, progress)
    scores, losses = zip(*(_constant(study, fold) for fold in study.folds), strict=True)
    return References(linear, probe[0] if probe else None, mean(scores), mean(losses))


def _constant(study: Study, fold: Fold) -> tuple[float, float]:
    """The validation score and the training loss of always giving the training rows' mean."""
    examples = study.examples
    targets, weights = examples.targets.numpy()[fold.train], examples.row_weights[fold.train]
    if isinstance(examples.target, Classes):
        totals = np.bincount(targets, weights, examples.target.outputs) + weights.mean() / 100
        shares = totals / totals.sum()
        answers = np.tile(shares, (len(fold.validation), 1))
        return score(study, fold.validation, answers), float(-shares @ np.log(shares))
    answers = np.full(len(fold.validation), np.average(targets, weights=weights))
    return score(study, fold.validation, examples.target.answers(answers)), 1.0
