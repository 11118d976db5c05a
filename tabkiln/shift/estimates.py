"""The score to expect on the new rows: that of the old rows, weighted to be like them.

Two things refine it. The old rows were scored by single folds, whose average does better. And for
classes, the new rows' own probabilities say what to expect with less noise than weights can.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tabkiln.model.model import Model
from tabkiln.model.readout import reweighted
from tabkiln.shift.shares import Calibrated, Shares
from tabkiln.shift.sides import Sides
from tabkiln.specs import MetricName
from tabkiln.tables.table import Floats
from tabkiln.training.metrics import effective_rows, scores_by, usual_with

Scores = dict[MetricName, float]

_DRAWS = 200
_DRAWN_ROWS = 1000
_MOST_GAIN = 0.3  # of the squared error, from averaging the folds
_RANGES = {"r2": (-math.inf, 1), "rmse": (0, math.inf), "mae": (0, math.inf)}
_RANGES |= {"log_rmse": (0, math.inf), "log_loss": (0, math.inf)}  # the rest run from 0 to 1


def scores(model: Model, truth: Floats, blended: Floats, weights: Floats) -> Scores:
    answers = model.target.answers(blended)
    picked = model.readout.favour(answers)
    return scores_by(
        usual_with(model.brief.metric), model.brief.positive, truth, answers, picked, weights
    )


@dataclass(frozen=True)
class Estimator:
    model: Model
    is_averaged: bool  # whether the folds are what the model serves
    sides: Sides
    weights: Floats

    def for_values(self) -> Scores:
        old, answers = self.sides.old, self.sides.old.answers
        if self.is_averaged:
            # An average's squared error is its members' less their variance, which needs no labels.
            truth = self.model.target.to_network(old.truth)
            square = np.average((answers - truth) ** 2, weights=self.weights)
            gain = min(self.sides.by_fold.var(axis=0).mean() / (square + 1e-300), _MOST_GAIN)
            answers = truth + (answers - truth) * math.sqrt(1 - gain)
        return scores(self.model, old.truth, answers, self.weights)

    def for_classes(self, calibrated: Calibrated, class_weights: Floats | None) -> Scores:
        def hits(answers: Floats) -> Floats:
            picked = self.model.readout.favour(answers).argmax(axis=-1)
            return np.asarray(picked[..., None] == np.arange(answers.shape[-1]), float)

        old = self.sides.old
        found = scores(self.model, old.truth, old.answers, self.weights)
        # The new rows' probabilities know nothing of a weight column.
        if self.model.brief.weight_column is None:
            found["accuracy"] = self._mean(hits, calibrated, class_weights)
            found["log_loss"] = self._mean(lambda p: -np.log(p + 1e-15), calibrated, class_weights)
        return {name: _possible(name, score) for name, score in found.items()}

    def _mean(
        self,
        by_class: Callable[[Floats], Floats],
        calibrated: Calibrated,
        class_weights: Floats | None,
    ) -> float:
        """What the probabilities expect of the new rows, plus how far they were out on the old."""
        old, new = calibrated.old, calibrated.new
        plain = np.ones(len(old))
        if class_weights is not None:
            old, new = reweighted(old, class_weights), reweighted(new, class_weights)
            plain = class_weights[calibrated.labels]
        values = by_class(self.sides.old.answers)
        misses = values[np.arange(len(old)), calibrated.labels] - (values * old).sum(axis=1)
        # Weights for the inputs are noisy, so they count as far as they clearly change the miss.
        usual, here = (np.average(misses, weights=each) for each in (plain, self.weights))
        noise = 2 * misses.var() / effective_rows(self.weights)
        miss = usual + (here - usual) * max(0, 1 - noise / ((here - usual) ** 2 + 1e-300))
        values = by_class(self.sides.by_fold)
        expected = (values * new).sum(axis=2).mean()
        if self.is_averaged:
            gains = by_class(self.sides.by_fold.mean(axis=0)) - values.mean(axis=0)
            expected += (gains * new.mean(axis=0)).sum(axis=1).mean()
        return float(expected + miss)

    def intervals(
        self, found: Scores, shares: Shares | None, seed: int
    ) -> dict[MetricName, list[float]]:
        """95%, for the noise in both sides' rows and, where they are given, in the class shares."""
        old, random = self.sides.old, np.random.default_rng(seed)
        size = self.sides.size(self.weights)
        count = max(2, min(_DRAWN_ROWS, round(size)))
        widened = math.sqrt(size / count)  # by drawing fewer rows than there are
        tilts = np.ones((_DRAWS, self.model.target.outputs))
        if shares:
            sampling = shares.new * (1 - shares.new) / self.sides.new.size()  # the draws have that
            doubt = np.sqrt(np.maximum(shares.errors**2 - sampling, 0)) * widened
            spread = np.minimum(doubt / (shares.weights * shares.old), 1)
            tilts = random.normal(tilts, spread).clip(min=0.01)
        labels = old.truth.astype(np.int64) if shares else np.zeros(len(old), np.int64)
        picks = random.choice(len(old), (_DRAWS, count), p=self.weights / self.weights.sum())
        draws = [
            scores(self.model, old.truth[rows], old.answers[rows], tilt[labels[rows]])
            for rows, tilt in zip(picks, tilts, strict=True)
        ]
        bounds = {}
        for name, score in found.items():
            drawn = [draw[name] for draw in draws if math.isfinite(draw[name])] or [math.nan]
            margin = 1.96 * float(np.std(drawn)) / widened
            bounds[name] = [_possible(name, score - margin), _possible(name, score + margin)]
        return bounds


def _possible(name: MetricName, score: float) -> float:
    return float(np.clip(score, *_RANGES.get(name, (0, 1))))
