"""Sets each part of an online model against the labels, and trusts it more or less for that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabkiln.model.model import Model
from tabkiln.model.target import Classes
from tabkiln.online.learned import Rows
from tabkiln.online.model import Judgement, OnlineModel
from tabkiln.online.neighbours import VIEWS
from tabkiln.tables.table import Floats

MISSES = 0.2  # a regression's miss is an error among the largest of this share
_MOST_EVIDENCE = 8.0
_ERRORS = 1000
_WILD = 4.0  # usual errors


def inherit(model: OnlineModel, parent: Model) -> float:
    """Start with full trust in the parent, and with its errors. Returns its share of misses."""
    model.evidence = -_MOST_EVIDENCE
    if isinstance(model.target, Classes):
        return parent.readout.error_rate
    errors = np.quantile(parent.readout.errors, (np.arange(_ERRORS) + 0.5) / _ERRORS)
    # Those that are forgotten first must be neither the large nor the small ones.
    model.errors = np.random.default_rng(0).permutation(errors)
    return MISSES


def predict_and_weigh(
    model: OnlineModel, rows: Rows, targets: Floats, lags: NDArray[np.int64]
) -> tuple[Floats, int]:
    """Returns what would have been served, and how many of the rows that missed."""
    judgement = model.judge(rows, lags)
    inherited, own = model.inherited(rows), model.own(judgement.mixed)
    said = _Said(judgement, inherited, own, model.serve(inherited, own))
    weigh = _weigh_classes if isinstance(model.target, Classes) else _weigh_values
    return said.served, weigh(model, said, targets)


class _Said(NamedTuple):
    judgement: Judgement
    inherited: Floats | None
    own: Floats
    served: Floats


def _weigh_classes(model: OnlineModel, said: _Said, targets: Floats) -> int:
    judgement, inherited, own, served = said
    truth = np.arange(len(own))[:, None] == targets
    unaided = model.own(model.mixer.mix(judgement.opinions[:-VIEWS]))
    model.neighbours = model.neighbours.after(judgement.keys, truth - unaided)
    model.mixer = model.mixer.after(judgement.opinions, truth - own, own)
    if inherited is not None:
        _add_evidence(model, np.log((own + 1e-9) / (inherited + 1e-9))[truth])
    return int(np.count_nonzero(model.readout.favour(served).argmax(axis=1) != targets))


def _weigh_values(model: OnlineModel, said: _Said, targets: Floats) -> int:
    judgement, inherited, own, served = said
    errors = np.abs(targets - served)
    model.errors = np.concatenate([model.errors, errors])[-_ERRORS:]
    place = int((1 - MISSES) * (len(model.errors) - 1))
    large = np.partition(model.errors, place)[place]
    usual, truth = max(large / model.spread, 1e-4), model.standardised(targets)

    def tamed(answers: Floats) -> Floats:
        return np.minimum(np.maximum((truth - answers) / usual, -_WILD), _WILD)

    unaided = model.mixer.mix(judgement.opinions[:-VIEWS])
    model.neighbours = model.neighbours.after(judgement.keys, tamed(unaided) * usual)
    model.mixer = model.mixer.after(judgement.opinions / usual, tamed(judgement.mixed), None)
    if inherited is not None:
        before, now = (np.abs(targets - each) / (usual * model.spread) for each in (inherited, own))
        _add_evidence(model, (before - now) * np.minimum((before + now) / 2, _WILD))
    return int(np.count_nonzero(errors > large))


def _add_evidence(model: OnlineModel, gains: Floats) -> None:
    """`gains` are log-likelihood ratios. No one row is allowed to be decisive."""
    evidence = model.evidence + np.minimum(np.maximum(gains, -4), 4).sum() / 2
    model.evidence = float(min(max(evidence, -_MOST_EVIDENCE), _MOST_EVIDENCE))
