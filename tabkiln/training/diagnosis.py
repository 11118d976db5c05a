"""Reads a trial's curves and gradients, and says what went wrong and what to try."""

import math
import statistics
from typing import Literal

from tabkiln.errors import DivergedError
from tabkiln.training.baselines import References
from tabkiln.training.records import Result
from tabkiln.training.report import Diagnosis

_VANISHING = 1e-4  # the first layer's gradient norm, as a share of the last layer's
_EXPLODING = 1e3  # a norm; the inputs and the target are standardised, so about 1 is usual

_ADVICE = {
    "vanishing": "The gradients fade before they reach the first layer. Use relu or silu, "
    'fewer layers, or "init": "he".',
    "exploding": "The gradients grow very large. Lower learning_rate or init_scale, "
    "or set gradient_clip.",
    "underfit": "The model is poor even on its training rows, where a small network does better. "
    "Give it more units, epochs or degree, or less dropout and weight_decay.",
    "no_signal": "Nothing that was tried beats a constant. The columns may say little about the "
    "target, or there may be too few rows.",
    "overfit": "The model does much better on its training rows than on new ones. Add rows, "
    "dropout, weight_decay or early_stopping, or use a smaller network or degree.",
}


def diagnose(result: Result, references: References) -> Diagnosis:
    gradients = gradient_health(result)
    finding = _fit(result, references)
    advice = [_ADVICE[key] for key in (gradients, finding) if key in _ADVICE]
    fit = "underfit" if finding == "no_signal" else finding
    return Diagnosis(fit=fit, gradients=gradients, advice=advice)


def gradient_health(result: Result) -> Literal["healthy", "vanishing", "exploding"]:
    checks = [norms for norms in result.gradient_norms() if norms]
    if not all(norm < _EXPLODING for norms in checks for norm in norms):
        return "exploding"
    if result.trial.is_tuned:
        checks = checks[2:]  # its last layer starts at zero, so at first nothing flows back
    ratios = [norms[0] / norms[-1] for norms in checks if norms[-1] > 0]
    return "vanishing" if ratios and statistics.median(ratios) < _VANISHING else "healthy"


def require_sound(results: list[Result]) -> list[Result]:
    """Those that did not diverge, of which there must be one."""
    if not (sound := [result for result in results if not result.diverged]):
        raise DivergedError(_why_diverged(results))
    return sound


def _why_diverged(results: list[Result]) -> str:
    rate = min(result.trial.learning_rate for result in results)
    cause = "the gradients exploded and " if gradient_health(results[0]) == "exploding" else ""
    what = "Training" if len(results) == 1 else f"Each of the {len(results)} trials"
    return (
        f"{what} diverged: {cause}the loss grew instead of falling. "
        f"Try a learning_rate below {rate:g}, a smaller init_scale, or gradient_clip."
    )


def _fit(
    result: Result, references: References
) -> Literal["good", "underfit", "no_signal", "overfit"]:
    constant = references.constant_loss
    if result.trial.family == "perceptron":  # whose loss is a share of mistakes, unlike the others'
        return "good" if result.mean("train_loss") < 0.05 else "underfit"
    train, validation = result.mean("train_loss"), result.mean("loss")
    simple = min(each.mean("loss") for each in (references.linear, references.probe) if each)
    curve = [check.validation_loss for check in result.curve()]
    # As a ratio where the last epoch is kept, because that curve may be from a sample of the rows.
    lowest = min(curve) * (1 if result.trial.keeps_best else validation / (curve[-1] or 1))
    achievable = min(simple, lowest, constant)
    # A difference counts if it is a real share of the loss, and of all there was to explain.
    slack = 0.15 * achievable + 0.02 * constant
    if train > achievable + slack or (train > 0.95 * constant and simple < 0.9 * constant):
        return "underfit"
    if math.isnan(validation) or validation > max(achievable, train) + slack:
        return "overfit"
    if achievable > 0.97 * constant:
        return "overfit" if train < 0.8 * constant else "no_signal"
    return "good"
