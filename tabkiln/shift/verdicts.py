"""Which kind of shift, if any, explains the new rows.

Each explanation is a set of weights for the old rows. It holds if, weighted so, they can no longer
be told from the new rows. A difference counts only if it is beyond chance and not negligible.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, log_expit, rel_entr

from tabkiln.errors import listed, quoted
from tabkiln.model.readout import reweighted
from tabkiln.model.target import Classes, Target
from tabkiln.shift.bins import Bins, Gap
from tabkiln.shift.columns import Compared
from tabkiln.shift.concept import has_changed
from tabkiln.shift.ratios import Ratios
from tabkiln.shift.report import Verdict
from tabkiln.shift.shares import Calibrated, Shares
from tabkiln.shift.sides import Sides, in_turn
from tabkiln.specs import Label
from tabkiln.tables.table import Floats

LEAST_ROWS = 30
_ALPHA = 0.01
_HINT = 0.2  # a p-value
_COLUMN_DISTANCE = 0.05  # what a move of an eighth of a standard deviation gives
_JOINT_DISTANCE = 0.1  # more, because many negligible moves add up
_SHARES_DIVERGENCE = 0.005  # in nats: from a half to 55%, or from 1% to 2%
_MOST_OUTSIDE = 0.5
_REMEDY = "No weights can correct that: submit a finetune job with these rows."


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    weights: Floats  # that make the old side most like the new
    class_weights: Floats | None = None  # the part of them that is label shift
    is_correctable: bool = False


class ClassEvidence(NamedTuple):
    labels: list[Label]
    calibrated: Calibrated
    shares: Shares


@dataclass(frozen=True)
class Evidence:
    sides: Sides
    target: Target
    columns: Sequence[Compared]
    ratios: Ratios
    row_weights: Floats  # of the old side, from the ratios
    calibrated: Calibrated | None
    shares: Shares | None

    def gaps(self, weights: Floats | None = None) -> list[Gap]:
        """Of each column, with Bonferroni's correction."""
        size = self.sides.size(weights)
        gaps = [column.bins.gap(size, weights) for column in self.columns]
        return [Gap(distance, min(1, p_value * len(gaps))) for distance, p_value in gaps]

    def finding(self) -> Finding:
        outside = max([self.ratios.outside(), *(column.outside(0) for column in self.columns)])
        from_inputs = self._from_inputs()
        if outside > _MOST_OUTSIDE and from_inputs.verdict != "label":
            reason = f"{outside:.0%} of the new rows are unlike any training row. {self._moves}"
            advice = "No weights can correct that: the model needs labelled rows like these."
            return Finding(
                "no_overlap",
                f"{reason} {advice}",
                self._answers.matched(np.ones(len(self.sides.old))),
            )
        has_labels = np.count_nonzero(~np.isnan(self.sides.new.truth)) >= LEAST_ROWS
        return self._with_labels(from_inputs) if has_labels else from_inputs

    @property
    def is_far_off(self) -> bool:
        """So far that the model's own answers there say nothing of its score."""
        return any(column.outside(spreads=2) > _MOST_OUTSIDE for column in self.columns)

    def _from_inputs(self) -> Finding:
        classes = self.classes
        if classes and (label := self._label_finding(classes)) and self._is_best(classes, label):
            return label
        if not self._differ(None):
            reason = "The new rows look like the training rows, as far as matters."
            return Finding("none", reason, np.ones(len(self.sides.old)))
        return (classes and self._mixed_finding(classes)) or self._covariate_finding()

    def _covariate_finding(self) -> Finding:
        reason = f"The inputs have moved, but stay where the model has seen rows. {self._moves}"
        weights = self._answers.matched(self._furthest(self._gaps).bins.matched(self.row_weights))
        return Finding("covariate", reason, weights, is_correctable=True)

    def _label_finding(self, classes: ClassEvidence) -> Finding | None:
        shares = classes.shares
        weights = shares.weights[classes.calibrated.labels]
        if not self._have_moved(shares) or self._differ(weights):
            return None
        rose = int(np.argmax(shares.new - shares.old))
        reason = (
            f"The classes have new shares, and each looks as it did: {quoted(classes.labels[rose])}"
            f" went from {shares.old[rose]:.1%} to {shares.new[rose]:.1%}."
        )
        return Finding("label", reason, weights, shares.weights, is_correctable=True)

    def _is_best(self, classes: ClassEvidence, label: Finding) -> bool:
        """On few rows a remainder is hard to prove, so any hint of one lets the rivals speak."""
        size, weights = self.sides.size(label.weights), classes.shares.weights
        rest = [self._joint.gap(size, label.weights), *self.gaps(label.weights)]
        own = _fit(*classes.calibrated.log_ratios(weights)) - _luck(len(weights), size)
        rivals = [_column_fit(column.bins.coarse, size) for column in self.columns]
        return min(gap.p_value for gap in rest) > _HINT or own > max(self._classifier_fit, *rivals)

    def _mixed_finding(self, classes: ClassEvidence) -> Finding | None:
        """Label shift, together with a move in one column that is the column's own."""
        calibrated, shares = classes.calibrated, classes.shares
        column = self._furthest(self.gaps(shares.weights[calibrated.labels]))
        bins = column.bins.coarse
        if not self._differ(bins.matched(np.ones(len(self.sides.old)))):
            return None
        weights = calibrated.likeliest_weights(bins).clip(min=0.02)
        weights /= weights @ shares.old
        both = bins.matched(weights[calibrated.labels])
        if not self._have_moved(replace(shares, new=weights * shares.old)) or self._differ(both):
            return None
        by_bin, (old, new) = (
            np.log(bins.ratios(weights[calibrated.labels])),
            calibrated.log_ratios(weights),
        )
        luck = _luck(len(weights) + bins.count, self.sides.size())
        if _fit(old + by_bin[bins.old], new + by_bin[bins.new]) - luck < self._classifier_fit:
            return None
        reason = f"The classes have new shares, and {quoted(column.input.name)} has moved too."
        # A shift in several inputs can look just the same, and then correcting would do harm.
        return Finding("mixed", reason, both, weights)

    def _with_labels(self, unlabelled: Finding) -> Finding:
        """Each explanation also says how well the model should do, and labels can refute it."""
        has_moved = self._differ(None)
        covariate = self._covariate_finding() if has_moved else None
        for finding in (unlabelled, covariate, self.classes and self._label_finding(self.classes)):
            if finding and not self._is_refuted(finding):
                return replace(finding, is_correctable=finding.verdict != "none")
        changed = f"The same inputs now go with other values of {quoted(self.target.name)}."
        if covariate:
            reason = f"{changed} The inputs have moved too. {_REMEDY}"
            return Finding("mixed", reason, covariate.weights)
        return Finding("concept", f"{changed} {_REMEDY}", np.ones(len(self.sides.old)))

    def _is_refuted(self, finding: Finding) -> bool:
        old, new = self.sides.old.answers, self.sides.new.answers
        if self.calibrated:
            old, new = self.calibrated.old, in_turn(self.calibrated.new)
        if finding.class_weights is not None:
            old, new = (reweighted(x, finding.class_weights) for x in (old, new))
        return has_changed(self.sides, self.target, old, new, finding.weights)

    def _differ(self, weights: Floats | None) -> bool:
        size = self.sides.size(weights)
        # Answers can move through columns that are not compared, so they only test explanations.
        scores = [self._joint] if weights is None else [self._joint, self._answers]
        joint = [bins.gap(size, weights) for bins in scores]
        columns = self._gaps if weights is None else self.gaps(weights)
        return any(map(is_shifted, columns)) or any(
            gap.distance > _JOINT_DISTANCE and gap.p_value < _ALPHA / 2 for gap in joint
        )

    def _have_moved(self, shares: Shares) -> bool:
        old, new = shares.old, shares.new
        squares = (new - old) ** 2 / np.maximum(
            shares.errors**2, old * (1 - old) / self.sides.size()
        )
        p_value = chdtrc(1, squares.max()) * (len(old) if len(old) > 2 else 1)
        return bool(rel_entr(new, old).sum() > _SHARES_DIVERGENCE and p_value < _ALPHA)

    def _furthest(self, gaps: list[Gap]) -> Compared:
        return self.columns[int(np.argmax([gap.distance for gap in gaps]))]

    @property
    def classes(self) -> ClassEvidence | None:
        if self.calibrated and self.shares and isinstance(self.target, Classes):
            return ClassEvidence(self.target.labels, self.calibrated, self.shares)
        return None

    @cached_property
    def _classifier_fit(self) -> float:
        return _fit(self.ratios.old, self.ratios.new)

    @cached_property
    def _gaps(self) -> list[Gap]:
        return self.gaps()

    @cached_property
    def _moves(self) -> str:
        ranked = sorted(zip(self._gaps, self.columns, strict=True), key=lambda x: -x[0].distance)
        if names := [column.input.name for gap, column in ranked if is_shifted(gap)]:
            return f"The columns that moved most are {listed(names, 3)}."
        return "No column moved much alone: it is how they go together that changed."

    @cached_property
    def _joint(self) -> Bins:
        return Bins.of_numbers(self.ratios.old, self.ratios.new)

    @cached_property
    def _answers(self) -> Bins:
        """The predicted value, or how sure the model is."""
        old, new = self.sides.old.answers, self.sides.new.answers
        if old.ndim > 1:
            old, new = (x[:, 0] if x.shape[1] == 2 else x.max(axis=1) for x in (old, new))
        return Bins.of_numbers(old, new)


def is_shifted(gap: Gap) -> bool:
    return gap.distance > _COLUMN_DISTANCE and gap.p_value < _ALPHA


def _fit(old: Floats, new: Floats) -> float:
    """How well these log-ratios tell the sides apart: the log-likelihood of a row, above chance."""
    return float(log_expit(new).mean() + log_expit(-old).mean()) + 2 * math.log(2)


def _column_fit(bins: Bins, size: float) -> float:
    """The same for one column's bins."""
    logs = np.log(bins.ratios())
    return _fit(logs[bins.old], logs[bins.new]) - _luck(bins.count, size)


def _luck(shares: int, size: float) -> float:
    """What fitting this many shares to the very rows that are scored adds to a fit."""
    return (shares - 1) / (4 * size)
