"""How a model does on labelled rows, and how much it leans on each column."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.live.answers import Served, encoded_slices
from tabkiln.model.model import Model
from tabkiln.model.target import Classes
from tabkiln.resources import CalibrationPoint, Evaluation, Importance, Residuals
from tabkiln.specs import MetricName
from tabkiln.tables.encoding import Encoded, Encoder, Remarks
from tabkiln.tables.table import Floats, Table
from tabkiln.training.examples import Rows
from tabkiln.training.metrics import METRIC_TASKS, USUAL_METRICS, Metric, scores_by

_BINS = 10
_IMPORTANCE_ROWS, _IMPORTANCE_CELLS, _SHUFFLES = 5000, 1_000_000, 3
_POINTS = 500
_COVERAGES = (0.5, 0.8, 0.9, 0.95)


def evaluate(
    model: Served, table: Table, seed: int, progress: Callable[[float], None]
) -> Evaluation:
    target, remarks, random = model.target, Remarks(), np.random.default_rng(seed)
    table = model.encoder.adopt(table, target.name)
    truth, warnings = _truth(model, table)
    parts = []
    for part, encoded in encoded_slices(model, table, remarks):
        parts.append(model.answer(encoded))
        progress(0.5 * min(1, len(parts) * part.rows / table.rows))
    labelled = np.flatnonzero(~np.isnan(truth))
    blended, trained = (
        np.concatenate(parts)[labelled],
        model if isinstance(model, Model) else model.parent,
    )
    own = (
        Metric(trained.brief.metric, trained.brief.positive)
        if trained
        else Metric(USUAL_METRICS[target.task][0])
    )
    if target.outputs == 2 and own.positive is None:
        own = replace(own, positive=1)
    names = [name for name, task in METRIC_TASKS.items() if task == target.task]
    most = min(_IMPORTANCE_ROWS, max(200, _IMPORTANCE_CELLS // len(model.encoder.inputs)))
    sample = np.sort(random.permutation(labelled)[:most])
    report = Evaluation(
        rows=len(labelled),
        metric=own.name,
        metrics=_scores(model, names, own, truth[labelled], blended),
        calibration=_calibration(model, own, truth[labelled], blended),
        importance=_importance(
            model, own, model.encode(table.subset(sample)), truth[sample], random, progress
        ),
        warnings=warnings + remarks.warnings,
    )
    if isinstance(target, Classes):
        pairs = truth[labelled].astype(int) * target.outputs + model.readout.favour(blended).argmax(
            axis=1
        )
        report.classes = target.labels
        report.confusion_matrix = (
            np.bincount(pairs, minlength=target.outputs**2).reshape(target.outputs, -1).tolist()
        )
    else:
        report.residuals = _residuals(truth[labelled], target.answers(blended), random)
    return report


def _truth(model: Served, table: Table) -> tuple[Floats, list[str]]:
    target = model.target
    truth, warnings = target.truth(table), []
    if left_out := np.count_nonzero(np.isnan(truth)):
        warning = f"Left out {left_out:,} rows that have no {quoted(target.name)}"
        if isinstance(target, Classes) and (unknown := target.strangers(table, truth)):
            warning += f", or one that is not a class of the model: {listed(unknown, 5)}"
        warnings.append(f"{warning}.")
    if left_out == table.rows:
        raise InvalidInputError(f"There is nothing to score. {warnings[0]}")
    return truth, warnings


def _scores(
    model: Served, names: list[MetricName], own: Metric, truth: Floats, blended: Floats
) -> dict[MetricName, float]:
    answers = model.target.answers(blended)
    return scores_by(
        names, own.positive, truth, answers, model.readout.favour(answers), np.ones(len(truth))
    )


def _calibration(
    model: Served, own: Metric, truth: Floats, blended: Floats
) -> list[CalibrationPoint]:
    """Of the positive class's probability, of the likeliest class's, or of the intervals."""
    if not isinstance(model.target, Classes):
        points = []
        for level in _COVERAGES:
            bounds = model.read_out(blended, level, []).intervals
            assert bounds is not None
            within = (bounds[:, 0] <= truth) & (truth <= bounds[:, 1])
            points.append(CalibrationPoint(expected=level, observed=within.mean(), rows=len(truth)))
        return points
    classes = blended.argmax(axis=1) if own.positive is None else np.full(len(truth), own.positive)
    stated = blended[np.arange(len(truth)), classes]
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
    return [
        CalibrationPoint(
            expected=stated[rows].mean(), observed=(truth == classes)[rows].mean(), rows=rows.sum()
        )
        for rows in (bins == each for each in np.unique(bins))
    ]


def _residuals(truth: Floats, predicted: Floats, random: np.random.Generator) -> Residuals:
    errors, shown, levels = (
        truth - predicted,
        random.permutation(len(truth))[:_POINTS],
        (5, 25, 50, 75, 95),
    )
    with np.errstate(all="ignore"):
        return Residuals(
            mean=errors.mean(),
            std=errors.std(),
            quantiles={f"{level}%": np.percentile(errors, level) for level in levels},
            predicted=predicted[shown].tolist(),
            actual=truth[shown].tolist(),
        )


def _importance(
    model: Served,
    own: Metric,
    encoded: Encoded,
    truth: Floats,
    random: np.random.Generator,
    progress: Callable[[float], None],
) -> list[Importance]:
    def loss(rows: Encoded) -> float:
        return own.sign * _scores(model, [own.name], own, truth, model.answer(rows))[own.name]

    usual, found = loss(encoded), []
    for done, name in enumerate(model.encoder.names):
        orders = (random.permutation(len(truth)) for _ in range(_SHUFFLES))
        rises = [loss(_shuffled(model.encoder, encoded, name, order)) - usual for order in orders]
        found.append(Importance(name=name, importance=np.mean(rises), std=np.std(rises)))
        progress(0.5 + 0.5 * done / len(model.encoder.names))
    return sorted(found, key=lambda each: -(each.importance or 0))


def _shuffled(encoder: Encoder, encoded: Encoded, name: str, order: Rows) -> Encoded:
    """All that was made from one column is moved together."""
    measures = [*encoder.measures, *(encoder.measures[place] for place in encoder.flagged)]
    numbers, codes = encoded.numbers.copy(), encoded.codes.copy()
    for array, owners in (
        (numbers, [m.column for m in measures]),
        (codes, [c.name for c in encoder.categories]),
    ):
        places = [place for place, owner in enumerate(owners) if owner == name]
        array[:, places] = array[:, places][order]
    return replace(encoded, numbers=numbers, codes=codes)
