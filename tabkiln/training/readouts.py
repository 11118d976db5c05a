"""Fits a model's readout to out-of-fold predictions: blend, calibration, threshold, intervals."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.optimize import minimize_scalar, nnls
from torch import Tensor

from tabkiln.model.readout import Readout, soften
from tabkiln.model.target import Classes
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Rows
from tabkiln.training.metrics import Metric
from tabkiln.training.study import Study

Calibration = Literal["never", "if_clearly_better", "always"]

_THRESHOLD_METRICS = ("f1", "balanced_accuracy")
_PRIOR_ROWS = 10  # pulls the shares of a blend towards equal, which matters on small tables
_LEAST_SHARE = 0.05  # a smaller one is not worth its time in prediction
_ERROR_QUANTILES = 1999


def pool(study: Study, rows: Rows, outputs: Tensor) -> Floats:
    """One member's outputs (outputs, padded rows), in the form that is blended."""
    with np.errstate(all="ignore"):
        return study.examples.target.pool(outputs[None, :, : len(rows)].double().numpy())


def score(study: Study, rows: Rows, answers: Floats) -> float:
    return study.metric(study.examples.truth[rows], answers, study.examples.row_weights[rows])


def score_readout(study: Study, rows: Rows, pooled: Sequence[Floats], readout: Readout) -> float:
    return score(study, rows, readout.favour(study.examples.target.answers(readout.blend(pooled))))


def score_unblended(study: Study, rows: Rows, outputs: Tensor) -> float:
    """One member's score. Where a threshold matters, each half of the rows sets the other's."""
    answers = study.examples.target.answers(pool(study, rows, outputs))
    if study.metric.name in _THRESHOLD_METRICS and len(rows) > 1:
        scored = study.examples.truth[rows], answers, study.examples.row_weights[rows]
        even, odd = (_class_factors(study.metric, *(x[i::2] for x in scored)) for i in (0, 1))
        answers[0::2] *= odd
        answers[1::2] *= even
    return score(study, rows, answers)


def fit_readout(
    study: Study, rows: Rows, pooled: Sequence[Floats], calibration: Calibration
) -> Readout:
    """`pooled` has each candidate's out-of-fold predictions for `rows`."""
    examples = study.examples
    targets, weights = examples.targets.numpy()[rows], examples.weights.numpy()[rows].astype(float)
    if not isinstance(examples.target, Classes):
        readout = Readout(shares=_least_squares_shares(np.stack(pooled) - targets, weights))
        errors = np.abs(readout.blend(pooled) - targets)
        count = min(len(errors), _ERROR_QUANTILES)
        levels = np.arange(1, count + 1) / count - 1e-9
        quantiles = np.quantile(errors, levels, weights=weights, method="inverted_cdf")
        return readout.model_copy(update={"errors": quantiles.tolist()})
    right = np.stack([each[np.arange(len(rows)), targets] for each in pooled])
    readout = Readout(shares=_likeliest_shares(right, weights))
    if calibration != "never":
        temperature = _temperature(readout.blend(pooled), targets, weights, calibration)
        readout = readout.model_copy(update={"temperature": temperature})
    class_weights = None if examples.class_weights is None else examples.class_weights.tolist()
    readout = readout.model_copy(update={"class_weights": class_weights})
    scored = examples.truth[rows], readout.blend(pooled), examples.row_weights[rows]
    return with_decisions(readout, study.metric, *scored)


def with_decisions(
    readout: Readout, metric: Metric, truth: Floats, probabilities: Floats, weights: Floats
) -> Readout:
    """The readout, with the way to pick a class that suits these rows, and how often it errs."""
    if metric.name in _THRESHOLD_METRICS:
        factors = _class_factors(metric, truth, probabilities, weights)
        readout = readout.model_copy(update={"class_factors": factors.tolist()})
    wrong = readout.favour(probabilities).argmax(axis=1) != truth
    return readout.model_copy(update={"error_rate": np.average(wrong, weights=weights)})


def _least_squares_shares(errors: Floats, weights: Floats) -> list[float]:
    """The shares, none below 0, that give the least squared error."""
    products = (errors * weights) @ errors.T
    ridge = products.diagonal().min() * _PRIOR_ROWS / len(weights) + 1e-12 * products.max() + 1e-300
    root = np.linalg.cholesky((products + ridge * np.eye(len(errors))) / ridge)
    return _trimmed(nnls(root.T, np.linalg.solve(root, np.ones(len(errors))))[0])


def _likeliest_shares(right: Floats, weights: Floats) -> list[float]:
    """EM on each candidate's probabilities (candidates, rows) of the right classes."""
    right, shares = right + 1e-12, np.full(len(right), 1 / len(right))
    for _ in range(50 if len(right) > 1 else 0):
        shares = shares * (right @ (weights / (shares @ right))) + _PRIOR_ROWS / len(right)
        shares /= shares.sum()
    return _trimmed(shares)


def _trimmed(shares: Floats) -> list[float]:
    kept = np.where(shares >= min(_LEAST_SHARE * shares.sum(), shares.max()), shares, 0)
    return [float(share) for share in kept / kept.sum()]


def _temperature(probabilities: Floats, labels: Rows, weights: Floats, when: Calibration) -> float:
    def losses(log_temperature: float) -> Floats:
        logs = np.log(soften(probabilities, np.exp(log_temperature)) + 1e-300)
        # As if one row in all had been labelled at random: few rows cannot justify certainty.
        doubt = 1 / len(labels)
        right = logs[np.arange(len(labels)), labels].clip(min=-35)
        return np.asarray(-((1 - doubt) * right + doubt * logs.mean(axis=1)) * weights)

    best = minimize_scalar(lambda x: losses(x).sum(), bounds=(-3, 3), options={"xatol": 0.01}).x
    # The served average of all folds is better calibrated than the single folds seen here, and a
    # temperature that a few confident errors ask for does it harm.
    gains = losses(0) - losses(best)
    is_clear = gains.sum() > 3 * gains.std() * np.sqrt(len(gains))
    return float(np.exp(best)) if is_clear or when == "always" else 1.0


def _class_factors(metric: Metric, truth: Floats, probabilities: Floats, weights: Floats) -> Floats:
    """The factors that score best: a threshold for two classes, a power of the shares for more."""
    if probabilities.shape[1] == 2:
        cuts = np.quantile(probabilities[:, 1], 1 / (1 + np.exp(np.linspace(-6, 6, 61))))
        options = [np.array([cut, 1 - cut]) for cut in [0.5, *cuts.clip(1e-9, 1 - 1e-9)]]
    else:
        shares = probabilities.mean(axis=0) + 1e-9
        options = [shares**-power for power in (0, 0.25, 0.5, 0.75, 1)]
    scores = [metric(truth, probabilities * factors, weights) for factors in options]
    return options[int(np.argmax(np.nan_to_num(scores)))]
