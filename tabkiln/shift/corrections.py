"""Corrected models. Each is made from weights for the training rows, and never adds to an earlier
correction: label factors are replaced, and retraining minimises the loss under the new weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tabkiln.model.model import Model
from tabkiln.model.readout import reweighted
from tabkiln.model.target import Classes
from tabkiln.model.validation import Validation
from tabkiln.shift.estimates import scores
from tabkiln.shift.report import Correction
from tabkiln.shift.sides import Side
from tabkiln.specs import Params
from tabkiln.tables.table import Floats
from tabkiln.training.diagnosis import require_sound
from tabkiln.training.metrics import Metric, effective_rows
from tabkiln.training.onward import onward
from tabkiln.training.readouts import with_decisions
from tabkiln.training.runner import Runner
from tabkiln.training.selection import Selector
from tabkiln.training.study import Leg
from tabkiln.training.train import refit, serve

_LEAST_GAIN = 0.01  # as a share of the loss
_SURE = 2.5  # standard errors
_LEAST_STEPS = 300


@dataclass(frozen=True)
class Corrected:
    model: Model
    validation: Validation
    answers: Floats  # for the old side, out of fold
    is_retrained: bool
    power: float = 1.0


@dataclass(frozen=True)
class Corrector:
    model: Model
    validation: Validation
    old: Side
    weights: Floats  # that make the old side like the new, with the user's own row weights
    runner: Runner

    def adjust(self, class_weights: Floats) -> Corrected:
        """Multiply the probabilities by the weights, less any that were learned in training."""
        readout = self.model.readout
        factors = class_weights / (self.model.brief.learned_shift or 1.0)
        answers = reweighted(self.old.answers, factors / (readout.shift_factors or 1.0))
        readout = readout.model_copy(update={"shift_factors": factors.tolist()})
        metric = self.runner.study.metric
        readout = with_decisions(readout, metric, self.old.truth, answers, self.weights)
        return Corrected(replace(self.model, readout=readout), self.validation, answers, False)

    def retrain(
        self, weights: Floats, powers: tuple[float, ...], class_weights: Floats | None = None
    ) -> Corrected:
        """Train on with each power of the examples' weights, and keep the best for the new rows."""
        start, made = self.runner.progress, []
        for place, power in enumerate(powers):
            progress = start + (0.98 - start) * (place + 1) / len(powers)
            made.append(self._retrain(weights, power, class_weights, 100 * place + 1, progress))
        return min(made, key=lambda each: self._losses(each.answers) @ self.weights)

    def _retrain(
        self,
        weights: Floats,
        power: float,
        class_weights: Floats | None,
        number: int,
        progress: float,
    ) -> Corrected:
        study, folds = self.runner.study, self.validation.folds_of(self.model)
        whole, tempered = (
            study.of(study.examples.weighted(each), study.folds, study.metric)
            for each in (weights, weights**power)
        )
        runner = replace(self.runner, study=tempered)
        params = [_briefly(each, len(study.examples)) for each in folds.brief.params]
        trials = onward(folds.networks, params, tempered.examples, number)
        legs = [Leg(trial, study.folds, trial.epochs) for trial in trials]
        sound = require_sound(runner.run(legs, progress, at_least_one=True))
        # The blend and the intervals are fitted for the new rows, whatever power trained.
        selector = Selector(whole, runner.shelf, sound, blended=True)
        choice = selector.choose()
        learned = None if class_weights is None else class_weights.tolist()
        brief = folds.brief.model_copy(update={"learned_shift": learned})
        refitted = refit(runner, choice) if self.validation.networks else []
        model, validation = serve(runner, choice, brief, refitted)
        # The recipe stays the first training's, so that corrections do not grow ever briefer.
        kept = [folds.brief.params[result.trial.number - number] for result in choice.results]
        model = replace(model, brief=brief.model_copy(update={"params": kept}))
        rows = np.concatenate([fold.validation for fold in study.folds])
        order = np.argsort(rows)
        answers = selector.held_out(choice)[order[np.searchsorted(rows[order], self.old.rows)]]
        return Corrected(model, validation, answers, True, power)

    def helps(self, corrected: Corrected) -> bool:
        """By the loss, beyond doubt and enough to matter, and by the model's own metric at all."""
        before, after = (self._losses(each) for each in (self.old.answers, corrected.answers))
        gains, weights = before - after, self.weights / self.weights.sum()
        gain = gains @ weights
        noise = math.sqrt((gains - gain) ** 2 @ weights / effective_rows(weights))
        metric = Metric(self.model.brief.metric)
        old, new = (
            scores(model, self.old.truth, answers, self.weights)[metric.name]
            for model, answers in (
                (self.model, self.old.answers),
                (corrected.model, corrected.answers),
            )
        )
        is_clear = gain > max(
            _SURE * noise * corrected.is_retrained, _LEAST_GAIN * (before @ weights)
        )
        return bool(is_clear and metric.sign * (new - old) < 0.002 * abs(old))

    def describe(self, corrected: Corrected, is_label: bool) -> Correction:
        return Correction(
            kind="label" if is_label else "covariate",
            retrained=corrected.is_retrained,
            power=corrected.power,
            estimated=scores(corrected.model, self.old.truth, corrected.answers, self.weights),
        )

    def _losses(self, answers: Floats) -> Floats:
        target = self.model.target
        truth = target.to_network(self.old.truth)
        if not isinstance(target, Classes):
            return np.square(answers - truth)
        costs = np.asarray(self.model.readout.class_weights or np.ones(target.outputs))
        labels = truth.astype(np.int64)
        losses: Floats = -np.log(answers[np.arange(len(labels)), labels] + 1e-9) * costs[labels]
        return losses


def _briefly(params: Params, rows: int) -> Params:
    """A tuned network is near its goal already. The others are trained as they first were."""
    if (params.family, params.recipe) != ("mlp", "tuned"):
        return params
    assert params.epochs and params.batch_size and params.learning_rate  # noqa: PT018
    least = math.ceil(_LEAST_STEPS * params.batch_size / rows)
    epochs = min(params.epochs, max(params.epochs // 6, least))
    return params.model_copy(update={"epochs": epochs, "learning_rate": params.learning_rate / 3})
