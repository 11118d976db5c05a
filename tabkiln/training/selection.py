"""Chooses what to serve, and estimates how that choice will score on new rows.

The best trial's own score is too good, because it won partly by luck. So the whole choice (trial,
blend, calibration and threshold) is made again without each fold, and scored on that fold.
"""

from dataclasses import dataclass

import numpy as np

from tabkiln.model.readout import Readout
from tabkiln.tables.table import Floats
from tabkiln.training.readouts import Calibration, fit_readout, pool, score_readout
from tabkiln.training.records import Result, mean, spread
from tabkiln.training.report import CrossValidated
from tabkiln.training.shelf import Shelf
from tabkiln.training.study import Study

_MOST_READOUT_ROWS = 100_000


@dataclass(frozen=True)
class Choice:
    results: list[Result]  # in the order of the readout's shares
    readout: Readout


class Selector:
    def __init__(self, study: Study, shelf: Shelf, results: list[Result], blended: bool) -> None:
        self._study, self._shelf = study, shelf
        self._results, self._blended = results, blended
        self._pooled: dict[str, list[Floats]] = {}

    def choose(
        self, without_fold: int | None = None, calibration: Calibration | None = None
    ) -> Choice:
        """The choice that the folds make, with its largest share first."""
        study = self._study
        ranked = sorted(self._results, key=lambda r: r.rank(study.metric.sign, without_fold))
        results = ranked if self._blended else ranked[:1]
        folds = [fold for fold in study.folds if fold.number != without_fold]
        rows = np.concatenate([fold.validation for fold in folds])
        sample = slice(None, None, len(rows) // _MOST_READOUT_ROWS + 1)
        pooled = [
            np.concatenate([self._out_of_fold(result)[fold.number] for fold in folds])[sample]
            for result in results
        ]
        readout = fit_readout(study, rows[sample], pooled, calibration or _calibration(results[0]))
        order = [i for i in np.argsort(readout.shares)[::-1] if readout.shares[i]]
        readout = readout.model_copy(update={"shares": [readout.shares[i] for i in order]})
        return Choice([results[i] for i in order], readout)

    def estimate(self, served: Choice) -> CrossValidated:
        scores = []
        for fold in self._study.folds:
            choice = self.choose(without_fold=fold.number)
            pooled = [self._out_of_fold(result)[fold.number] for result in choice.results]
            scores.append(score_readout(self._study, fold.validation, pooled, choice.readout))
        train_scores = [result.mean("train_score") for result in served.results]
        return CrossValidated(
            mean=mean(scores),
            std=spread(scores),
            folds=list(scores),
            train_mean=float(np.dot(served.readout.shares, train_scores)),
        )

    def held_out(self, choice: Choice) -> Floats:
        """The choice's answers for each fold's validation rows, one fold after another."""
        return choice.readout.blend([np.concatenate(self._out_of_fold(r)) for r in choice.results])

    def _out_of_fold(self, result: Result) -> list[Floats]:
        if result.leg.key not in self._pooled:
            self._pooled[result.leg.key] = [
                pool(
                    self._study,
                    m.fold.validation,
                    self._shelf.get(m).tensors["outputs"].nan_to_num(),
                )
                for m in result.leg.members
            ]
        return self._pooled[result.leg.key]


def _calibration(result: Result) -> Calibration:
    if result.trial.family == "perceptron":
        return "always"  # its outputs are not logits at all
    return "if_clearly_better" if result.trial.is_tuned else "never"
