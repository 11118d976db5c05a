"""Trials that go on from a trained model's networks, each fold from its own."""

from collections.abc import Sequence
from dataclasses import replace

from tabkiln.model.network import Network
from tabkiln.specs import Params
from tabkiln.training.examples import Examples
from tabkiln.training.recipes import settle
from tabkiln.training.trials import Trial

_PERCEPTRON_SIZE = 30  # its weights are stored at unit length, which one mistake would swamp


def onward(
    origins: Sequence[Network], params: Sequence[Params], examples: Examples, first_number: int
) -> list[Trial]:
    trials = []
    for number, (origin, asked) in enumerate(zip(origins, params, strict=True), first_number):
        trial = settle(asked, examples, number, stream=number)
        if trial.family == "perceptron":
            origin = Network(origin.architecture, origin.weights * _PERCEPTRON_SIZE, origin.scaling)
        elif not trial.keeps_best:  # what was learned before is easily overwritten
            trial = replace(trial, early_stopping=trial.epochs)
        trials.append(replace(trial, architecture=origin.architecture, origin=origin))
    return trials
