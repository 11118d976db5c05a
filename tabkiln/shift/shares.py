"""Label shift: the new rows' class shares, from their predictions alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax, softmax

from tabkiln.errors import InvalidInputError, listed
from tabkiln.model.readout import reweighted
from tabkiln.model.target import Classes
from tabkiln.shift.bins import Bins
from tabkiln.shift.sides import Sides, in_turn
from tabkiln.specs import label_text
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Rows

_EM_ROWS = 60_000
_CALIBRATION_CELLS = 100_000
_LEAST_SINGULAR = 1e-3


@dataclass(frozen=True)
class Calibrated:
    """Both sides' probabilities, with a temperature and a bias for each class fitted on the old."""

    old: Floats
    new: Floats  # (folds, rows, classes)
    labels: Rows  # of the old rows

    @classmethod
    def of(cls, sides: Sides) -> Self:
        labels = sides.old.truth.astype(np.int64)
        old, new = (np.log(x + 1e-12) for x in (sides.old.answers, sides.by_fold))
        rows = slice(None, None, old.size // max(_CALIBRATION_CELLS, 500 * old.shape[1] ** 2) + 1)
        fitted = _temperature_and_biases(old[rows], labels[rows])
        old, new = (softmax(x * fitted[0] + fitted[1:], axis=-1) for x in (old, new))
        return cls(old, new, labels)

    @property
    def shares(self) -> Floats:
        """Of the old rows. A class with none gets half a row, so that it can be divided by."""
        counts = np.bincount(self.labels, minlength=self.old.shape[1]).clip(min=0.5)
        shares: Floats = counts / counts.sum()
        return shares

    def changes_little(self, sides: Sides) -> bool:
        """Whether the model's own probabilities were near enough right to be used as they are."""
        return bool(np.abs(self.old - sides.old.answers).sum(axis=1).mean() < 0.05)

    def log_ratios(self, weights: Floats) -> tuple[Floats, Floats]:
        """How much likelier these class weights make each old row, and each new one."""
        return np.log(self.old @ weights), np.log(in_turn(self.new) @ weights)

    def likeliest_weights(self, strata: Bins | None = None) -> Floats:
        """EM for each class's new share over its old. With strata, it uses only what they do not
        account for, so a shift in the stratified column itself is not taken for one of labels."""
        folds, rows, classes = self.new.shape
        folds = min(folds, max(1, _EM_ROWS // rows))
        new = self.new[:folds].reshape(-1, classes)
        priors, shares = self.old.mean(axis=0, keepdims=True), np.ones(1)
        if strata:
            old_shares, shares = strata.shares()
            sums = [np.bincount(strata.old, column, strata.count) for column in self.old.T]
            priors = (np.transpose(sums) + priors) / (old_shares[:, None] * len(self.old) + 1)
        weights = np.ones(classes)
        for _ in range(500):
            found = (1 / (new @ weights + 1e-300)) @ new / len(new)
            step = found / (shares / (priors @ weights) @ priors + 1e-300)
            weights *= step
            weights /= weights @ self.shares
            if np.abs((step - 1) * weights * self.shares).max() < 1e-6:
                break
        return weights


def _temperature_and_biases(logs: Floats, labels: Rows) -> Floats:
    truth, start = np.eye(logs.shape[1])[labels], np.array([1.0] + [0.0] * logs.shape[1])

    def loss(x: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(logs * x[0] + x[1:], axis=1)
        errors, away = np.exp(fitted) - truth, x - start
        # The penalty counts only where the old rows say little, as when they are all right.
        slopes = np.append((errors * logs).sum(), errors.sum(axis=0)) + away
        return away @ away / 2 - (fitted * truth).sum(), slopes

    fitted: Floats = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return fitted


@dataclass(frozen=True)
class Shares:
    old: Floats
    new: Floats
    errors: Floats  # standard errors of the new

    @classmethod
    def by_em(cls, calibrated: Calibrated, sides: Sides) -> Self | None:
        old = calibrated.shares
        # Single folds can be calibrated, and their average is sharper. Each errs in its own way.
        served = Calibrated(sides.old.answers, sides.by_fold.mean(axis=0)[None], calibrated.labels)
        both = [calibrated, served] if calibrated.changes_little(sides) else [calibrated]
        new = np.mean([each.likeliest_weights() for each in both], axis=0) * old
        # The estimate is, to first order, the one that matches these probabilities' means.
        weights = (new + 0.02 * old) / old
        signs = [reweighted(x, weights) for x in (calibrated.old, in_turn(calibrated.new))]
        errors = _standard_errors(signs[0], signs[1], calibrated.labels, new, sides)
        return None if errors is None else cls(old, new, errors)

    @classmethod
    def by_confusion(cls, calibrated: Calibrated, sides: Sides) -> Self | None:
        """Solves C w = μ, with no weight below 0."""
        old, classes = calibrated.shares, np.eye(len(calibrated.shares))
        signs = classes[sides.old.answers.argmax(axis=1)], classes[sides.new.answers.argmax(axis=1)]
        confusion = signs[0].T @ classes[calibrated.labels] / len(sides.old)
        predicted = np.bincount(sides.by_fold.argmax(axis=2).ravel(), minlength=len(old))
        new = nnls(confusion, predicted / predicted.sum())[0] * old
        new /= new.sum() or 1
        errors = _standard_errors(*signs, calibrated.labels, new, sides)
        return None if errors is None else cls(old, new, errors)

    @classmethod
    def counted(cls, old: Floats, labels: Floats, size: float) -> Self:
        new = np.bincount(labels.astype(np.int64), minlength=len(old)) / len(labels)
        return cls(old, new, np.sqrt((new * (1 - new) + 1 / size) / size))

    @property
    def weights(self) -> Floats:
        """To correct by. No class is made rarer than the evidence can vouch for."""
        shares = np.maximum(self.new, np.minimum(self.old, 0.5 * self.errors + 1e-6))
        weights: Floats = shares / shares.sum() / self.old
        return weights

    def intervals(self) -> Floats:
        return (self.new[:, None] + np.outer(self.errors, [-1.96, 1.96])).clip(0, 1)


def given_shares(asked: dict[str, float] | list[float], target: Classes) -> Floats:
    """In the order of the classes, from a list in that order or from shares by label."""
    shares = np.array(asked if isinstance(asked, list) else np.full(target.outputs, np.nan))
    for label, share in asked.items() if isinstance(asked, dict) else ():
        shares[target.find(label, "class_shares")] = share
    if len(shares) != target.outputs or not abs(shares.sum() - 1) < 0.011:
        known = listed(map(label_text, target.labels))
        raise InvalidInputError(f"class_shares: give a share for each of {known}, adding up to 1.")
    normalised: Floats = shares / shares.sum()
    return normalised


def _standard_errors(
    old: Floats, new: Floats, labels: Rows, shares: Floats, sides: Sides
) -> Floats | None:
    """Of shares that make the classes' mean signs add up to the new rows'. None if many would."""
    counts = np.bincount(labels, minlength=len(shares))
    present = np.flatnonzero(counts)
    means = np.stack([old[labels == label].mean(axis=0) for label in present], axis=1)
    scales = np.sqrt(means.mean(axis=1, keepdims=True)) + 1e-9  # a rare class's signs are small
    if np.linalg.svd(means / scales, compute_uv=False)[-1] < _LEAST_SINGULAR:
        return None
    inverse = np.linalg.pinv(means / scales) / scales.T
    variances = (new @ inverse.T).var(axis=0) / sides.new.size()
    for label in present:
        spread = (old[labels == label] @ inverse.T).var(axis=0)
        variances += shares[label] ** 2 * spread / counts[label] * len(labels) / sides.old.size()
    errors = np.ones(len(shares))
    errors[present] = np.sqrt(variances + 1 / sides.new.size() ** 2)
    return errors
