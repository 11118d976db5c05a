"""The whole of training: a table and a problem go in, and a model and its report come out."""

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np
import torch

from tabkiln.model.model import Brief, Model
from tabkiln.model.network import Network, Scaling
from tabkiln.model.readout import Readout
from tabkiln.model.target import Classes
from tabkiln.model.validation import NO_HOME, Validation
from tabkiln.specs import Label, Params, TrainSpec
from tabkiln.tables.table import Table
from tabkiln.training import folds
from tabkiln.training.baselines import run_references
from tabkiln.training.diagnosis import diagnose, require_sound
from tabkiln.training.examples import Examples, prepare
from tabkiln.training.hardware import Hardware
from tabkiln.training.leaks import leak_warnings
from tabkiln.training.metrics import Metric
from tabkiln.training.problem import Problem
from tabkiln.training.records import Result
from tabkiln.training.report import Convergence, LeftOut, Report, Share
from tabkiln.training.runner import Monitor, OthersWillFinishError, Runner
from tabkiln.training.selection import Choice, Selector
from tabkiln.training.shelf import Shelf
from tabkiln.training.strategies import explore, is_blend
from tabkiln.training.study import Leg, Study

_REFIT_SHARE = 0.3  # of the time limit, and of the progress


def train(
    problem: Problem, table: Table, shelf: Shelf, monitor: Monitor, hardware: Hardware
) -> tuple[Model, Validation, Report]:
    spec = problem.spec
    start, seconds = time.monotonic(), spec.time_limit or math.inf
    study = _study(problem, table, monitor, hardware)
    reserved = _REFIT_SHARE if _wants_refit(spec, spec.params.family) else 0
    runner = Runner(study, shelf, monitor, hardware.lanes, start + seconds * (1 - reserved))
    references = run_references(runner, progress=0.05, with_probe=not is_blend(spec))
    finalists = explore(spec, runner, progress=0.98 - reserved)
    selector = Selector(study, shelf, require_sound(finalists.results), finalists.blended)
    choice = selector.choose()
    best = choice.results[0]
    runner.deadline = start + seconds
    refitted = refit(runner, choice) if _wants_refit(spec, best.trial.family) else []
    served = refitted or choice.results
    examples = study.examples
    positive, factors = study.metric.positive, choice.readout.class_factors
    report = Report(
        task=problem.task,
        metric=problem.metric,
        positive_class=_label(examples, positive),
        rows=len(examples),
        params=best.trial.params,
        blend=[
            Share(trial=result.trial.number, share=share)
            for result, share in zip(choice.results, choice.readout.shares, strict=True)
        ],
        cv=selector.estimate(choice),
        baselines=references.baselines(),
        diagnosis=diagnose(best, references),
        threshold=factors[1 - positive] if factors and positive is not None else None,
        perceptron=_convergence(served[0]),
        left_out=[LeftOut(column=name, reason=why) for name, why in problem.left_out.items()],
        warnings=examples.warnings + leak_warnings(examples) + _warnings(runner, served[0], spec),
    )
    brief = Brief(
        metric=problem.metric, positive=positive, cv=spec.cv, weight_column=spec.weight_column
    )
    return *serve(runner, choice, brief, refitted), report


def help_train(
    problem: Problem, table: Table, shelf: Shelf, monitor: Monitor, hardware: Hardware
) -> None:
    """Train those of another worker's trials that no one has claimed, and shelve them."""
    study = _study(problem, table, monitor, hardware)
    runner = Runner(study, shelf, monitor, hardware.lanes, helping=True)
    with suppress(OthersWillFinishError):
        explore(problem.spec, runner, progress=1)


def watched(table: Table, monitor: Monitor) -> Table:
    """Gives the monitor a chance to cancel while a large table is read."""
    table = copy(table)
    table.before_reading = lambda: monitor.progress(0)
    return table


def _study(problem: Problem, table: Table, monitor: Monitor, hardware: Hardware) -> Study:
    table = watched(table, monitor)
    examples = prepare(problem, table)
    spec = problem.spec
    metric = Metric(problem.metric, _positive_class(spec, examples))
    split = folds.split(spec.cv, spec.seed, examples, table, problem.columns, spec.effort)
    return Study(examples, split, metric, spec.seed, hardware.device)


def _positive_class(spec: TrainSpec, examples: Examples) -> int | None:
    if not isinstance(examples.target, Classes) or examples.target.outputs != 2:
        return None
    if spec.positive_class is not None:
        return examples.target.find(spec.positive_class, "positive_class")
    return int(np.mean(examples.truth) <= 0.5)


def _label(examples: Examples, place: int | None) -> Label | None:
    target = examples.target
    return target.labels[place] if isinstance(target, Classes) and place is not None else None


def _wants_refit(spec: TrainSpec, family: str) -> bool:
    return spec.refit or spec.cv.time_column is not None or family == "perceptron"


def refit(runner: Runner, choice: Choice) -> list[Result]:
    """Train the chosen trials on all rows, for as long as served their folds best.

    Returns nothing unless all of them finish.
    """
    everything = (folds.all_rows(runner.study.examples, len(runner.study.folds)),)
    legs = []
    for result in choice.results:
        best_epoch = statistics.median_high(record.kept_epoch for record in result.records)
        stop = result.trial.epochs if result.trial.family == "perceptron" else best_epoch
        legs.append(Leg(replace(result.trial, early_stopping=None), everything, stop))
    refitted = runner.run(legs, progress=0.98)
    is_whole = [not r.diverged and not r.records[0].out_of_time for r in refitted]
    return refitted if sum(is_whole) == len(legs) else []


def serve(
    runner: Runner, choice: Choice, brief: Brief, refitted: Sequence[Result] = ()
) -> tuple[Model, Validation]:
    """The choice's fold networks or, if there are any, those that were refitted from them."""
    examples, of_folds = (
        runner.study.examples,
        assemble(runner, choice.results, choice.readout, brief),
    )
    homes = np.full(examples.table_rows, NO_HOME, np.int8)
    for fold in runner.study.folds:
        homes[examples.source_rows[fold.validation]] = fold.number
    if not refitted:
        return of_folds, Validation(homes)
    return assemble(runner, refitted, choice.readout, brief), Validation(homes, of_folds.networks)


def assemble(runner: Runner, served: Sequence[Result], readout: Readout, brief: Brief) -> Model:
    study, networks = runner.study, []
    for leg in (result.leg for result in served):
        weights = torch.stack([runner.shelf.get(member).tensors["kept"] for member in leg.members])
        scaling = Scaling.join([study.scaling(fold, leg.trial) for fold in leg.folds])
        networks.append(Network(leg.trial.architecture, weights, scaling))
    params = [Params.model_construct(**result.trial.params) for result in served]
    brief = brief.model_copy(update={"params": params})
    return Model(study.examples.encoder, study.examples.target, networks, readout, brief)


def _convergence(served: Result) -> Convergence | None:
    if served.trial.family != "perceptron":
        return None
    last = served.records[0].checks[-1]
    mistakes = round(last.train_loss * served.leg.folds[0].epoch_rows)
    return Convergence(converged=mistakes == 0, epochs=last.epoch, mistakes=mistakes)


def _warnings(runner: Runner, served: Result, spec: TrainSpec) -> list[str]:
    warnings = runner.warnings
    if _wants_refit(spec, served.trial.family) and len(served.records) > 1:
        warnings.append("Training on all rows did not finish, so the fold networks are served.")
    if (convergence := _convergence(served)) and not convergence.converged:
        warnings.append(
            f"The perceptron did not converge in {convergence.epochs} epochs. No straight line "
            "may separate the classes: try a higher degree, or the family mlp."
        )
    if served.trial.family != "mlp" and spec.params.hidden:
        warnings.append(f"The family {served.trial.family} has no hidden layers to set.")
    return warnings
