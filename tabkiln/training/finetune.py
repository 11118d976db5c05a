"""Trains on from a model's weights, and compares the old and the new on rows that neither saw."""

import json
import math
import time
from dataclasses import replace
from itertools import groupby
from typing import Protocol

import numpy as np
import torch

from tabkiln.errors import BadRowError, InvalidInputError, quoted
from tabkiln.model.growth import carry_over, places
from tabkiln.model.model import Model, Prediction
from tabkiln.model.network import Network
from tabkiln.model.readout import Readout
from tabkiln.model.target import Classes, Quantity, Target
from tabkiln.model.validation import Validation
from tabkiln.specs import MAX_CLASSES, CrossValidation, FinetuneSpec, Label, MetricName
from tabkiln.tables.columns import Column
from tabkiln.tables.table import FrameTable, Table
from tabkiln.tables.values import MISSING_MARKS
from tabkiln.training import folds
from tabkiln.training.diagnosis import require_sound
from tabkiln.training.examples import Examples, gather
from tabkiln.training.hardware import Hardware
from tabkiln.training.metrics import Metric, scores_by, usual_with
from tabkiln.training.onward import onward
from tabkiln.training.recipes import MOST_ONE_HOT
from tabkiln.training.report import FinetuneReport, HeldBack
from tabkiln.training.runner import Monitor, Runner
from tabkiln.training.scaling import fit_scaling
from tabkiln.training.selection import Selector
from tabkiln.training.shelf import Shelf
from tabkiln.training.strategies import run_whole
from tabkiln.training.study import Study
from tabkiln.training.train import serve, watched
from tabkiln.training.trials import Trial

LEAST_ROWS = 10
_PARTS = 5  # one is held back
# Factors on the first training's rate: one keeps what was learned, and one can replace it.
_PACES = (0.1, 1.0)


class Served(Protocol):
    """The version to compare with, which may be an online one."""

    @property
    def target(self) -> Target: ...

    @property
    def readout(self) -> Readout: ...

    def predict(self, table: Table) -> Prediction: ...


def finetune(
    spec: FinetuneSpec,
    trained: Model,
    old: Served,
    table: FrameTable,
    columns: dict[str, Column],
    shelf: Shelf,
    monitor: Monitor,
    hardware: Hardware,
) -> tuple[Model, Validation, FinetuneReport]:
    deadline, brief = time.monotonic() + (spec.time_limit or math.inf), trained.brief
    table = trained.encoder.adopt(table, old.target.name)
    everything = _examples(spec, trained, old.target, watched(table, monitor), columns)
    cv = brief.cv.within(columns).model_copy(update={"folds": _PARTS})
    outer = folds.split(cv, spec.seed, everything, table, columns)[-1]
    examples = everything.subset(outer.train)
    count = max(2, min(max(_PARTS, len(trained.networks[0].weights)), len(examples) // 2))
    inner = CrossValidation(folds=count, group_column=cv.group_column)
    split = folds.split(inner, spec.seed, examples, table, columns)
    study = Study(examples, split, Metric(brief.metric, brief.positive), spec.seed, hardware.device)
    runner = Runner(study, shelf, monitor, hardware.lanes, deadline)
    model, validation = _train_on(spec, trained, runner)

    rows = outer.validation
    held_back = table.subset(everything.source_rows[rows])
    before, after = (
        _scores(m, held_back, everything.subset(rows), study.metric) for m in (old, model)
    )
    improved = study.metric.sign * (after[brief.metric] - before[brief.metric]) < 0
    warnings = everything.warnings + runner.warnings
    if not improved:
        warnings.append("The new version is no better than the old on the held-back rows.")
    return (
        model,
        validation,
        FinetuneReport(
            metric=brief.metric,
            rows=len(examples),
            params=model.brief.params[0].model_dump(),
            held_back=HeldBack(rows=len(rows), old=before, new=after),
            improved=improved,
            warnings=warnings,
        ),
    )


def _examples(
    spec: FinetuneSpec, trained: Model, target: Target, table: Table, columns: dict[str, Column]
) -> Examples:
    """The rows, read by the model's own rules, with room for new levels and classes."""
    if isinstance(target, Classes):
        target = target.with_labels(_new_classes(target, table, spec.new_classes))
    elif len(low := np.flatnonzero(target.truth(table) <= target.floor)):
        cause = f"the target must be above {target.floor:g}, for its logarithm."
        raise BadRowError(int(low[0]) + 1, f", column {quoted(target.name)}: {cause}")
    encoder = trained.encoder.with_levels(trained.encoder.encode(table).unseen)
    weight_column = trained.brief.weight_column if trained.brief.weight_column in columns else None
    examples = gather(encoder, target, table, weight_column)
    if len(examples) < LEAST_ROWS:
        raise InvalidInputError(f"Fine-tuning needs at least {LEAST_ROWS} rows with a target.")
    if weights := trained.readout.class_weights:
        more = target.outputs - len(weights)
        examples = examples.with_class_weights(np.pad(weights, (0, more), mode="mean"))
    return examples


def _new_classes(target: Classes, table: Table, may_add: bool) -> list[Label]:
    are_text = any(isinstance(label, str) for label in target.labels)
    unknown = target.strangers(table, target.truth(table))
    new = [text for text in unknown if are_text or text.lower() not in MISSING_MARKS]
    if new and not (may_add and target.outputs + len(new) <= MAX_CLASSES):
        raise target.refusal(next(table.texts([target.name])).index(new[0]) + 1, new[0], may_add)
    return [text if are_text else _number_if_it_is_one(text) for text in new]


def _number_if_it_is_one(text: str) -> Label:
    try:
        value = json.loads(text)
        return value if isinstance(value, int | float) and math.isfinite(value) else text
    except (ValueError, OverflowError):
        return text


def _train_on(spec: FinetuneSpec, trained: Model, runner: Runner) -> tuple[Model, Validation]:
    """Every network goes on at each pace, and the pace that validates best is served."""
    study, brief = runner.study, trained.brief.model_copy(update={"learned_shift": None})
    origins = [_origin(network, study.examples) for network in trained.networks]
    is_fixed = spec.learning_rate or brief.params[0].family == "perceptron"
    trials: list[Trial] = []
    for pace in [1.0] if is_fixed else _PACES:
        params = [
            each.model_copy(
                update={
                    "epochs": spec.epochs,
                    "learning_rate": spec.learning_rate or (each.learning_rate or 1) * pace,
                }
            )
            for each in brief.params
        ]
        trials += onward(origins, params, study.examples, len(trials) + 1)
    sound = require_sound(run_whole(trials, runner, progress=0.98))
    paces = groupby(sound, lambda result: (result.trial.number - 1) // len(origins))
    best = min(
        ([*each] for _, each in paces),
        key=lambda each: min(r.rank(study.metric.sign) for r in each),
    )
    choice = Selector(study, runner.shelf, best, blended=True).choose()
    return serve(runner, choice, brief)


def _origin(network: Network, examples: Examples) -> Network:
    """The network with room for what is new, and moved to the new rows' level and spread."""
    old = network.architecture
    levels = tuple(
        len(column.levels) if place in old.embedded else min(len(column.levels), MOST_ONE_HOT)
        for place, column in enumerate(examples.encoder.categories)
    )
    new = type(old)(**dict(old) | {"levels": levels, "outputs": examples.target.outputs})
    blank = torch.zeros(len(network.weights), new.size)
    if new.embedding:
        new.views(blank)["scale"].fill_(1)
    measured = fit_scaling(examples, np.arange(len(examples)), new)
    shares = measured.shares.repeat(len(blank), 1, 1) / 2
    shares[:, places([*old.one_hot.values()], [*new.one_hot.values()])] += (
        network.scaling.shares / 2
    )
    weights = carry_over(network.weights, old, new, blank)
    grown = Network(new, weights, replace(network.scaling, shares=shares))
    if isinstance(examples.target, Quantity):
        _recenter(grown, examples, measured.target_spread)
    return grown


def _recenter(network: Network, examples: Examples, spread: torch.Tensor) -> None:
    """Gradient steps are too short to follow a target that has moved by many spreads."""
    old = network.scaling
    spread = torch.maximum(old.target_spread, spread)
    for part in ("weight", "bias"):
        network.parameters[f"{network.architecture.last}.{part}"].mul_(old.target_spread / spread)
    rows = slice(None, None, len(examples) // 1024 + 1)
    outputs = network.forward(examples.numbers[None, rows], examples.codes[None, rows])
    center = (examples.targets[rows] - outputs * spread).median(dim=2, keepdim=True).values
    network.scaling = replace(old, target_center=center, target_spread=spread)


def _scores(
    model: Served, table: Table, examples: Examples, own: Metric
) -> dict[MetricName, float]:
    prediction = model.predict(table)
    if (probabilities := prediction.probabilities) is None:
        answers = favoured = np.array(prediction.values)
    else:  # the old model gives no probability to a new class
        unknown = [(0, 0), (0, examples.target.outputs - probabilities.shape[1])]
        answers, favoured = (
            np.pad(x, unknown) for x in (probabilities, model.readout.favour(probabilities))
        )
    return scores_by(
        usual_with(own.name), own.positive, examples.truth, answers, favoured, examples.row_weights
    )
