"""Which trials to run, and for how long: a user's search, or the tuned recipe's own blend."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tabkiln.specs import Params, TrainSpec
from tabkiln.training.examples import Examples
from tabkiln.training.recipes import settle
from tabkiln.training.records import Result
from tabkiln.training.runner import Runner
from tabkiln.training.search import candidates
from tabkiln.training.study import Leg
from tabkiln.training.trials import Trial


@dataclass(frozen=True)
class _Variant:
    """Changes to what the tuned recipe would choose. What the user has set is left as it is."""

    params: dict[str, Any]
    pace: float = 1.0  # a factor on the learning rate
    growth: int = 1  # a factor on the width and on the epochs

    def trial(self, asked: Params, examples: Examples, number: int) -> Trial:
        usual = settle(asked, examples, number)
        changes = self.params | {
            "learning_rate": usual.learning_rate * self.pace / math.sqrt(self.growth),
            "hidden": [width * self.growth for width in usual.hidden],
            "epochs": usual.epochs * self.growth,
        }
        params = Params.model_validate(changes | asked.model_dump(exclude_none=True))
        return settle(params, examples, number, stream=number)


# No one setting suits both smooth, noisy tables and sharp, exact ones. So both kinds of network
# are trained, and the out-of-fold predictions weigh them.
_SMOOTH = _Variant({"frequency": 0.2, "dropout": 0.05})
_SHARP = _Variant({"frequency": 2.0}, pace=1.6)
_VARIANTS = {
    "default": [_SMOOTH, _SHARP],
    "best": [
        _SMOOTH,
        _SHARP,
        _Variant({"frequency": 10.0}),
        _Variant({"frequency": 0.7, "weight_decay": 0.05}),
        _Variant({"frequency": 0.5, "weight_decay": 0.7, "dropout": 0.1}),
        _Variant({"frequency": 4.0, "activation": "relu", "weight_decay": 0.4}),
    ],
}
_RUNG_GROWTH = 3  # each rung of halving trains to this many times the epochs of the one before
_RUNG_THINNING = 4  # and keeps one trial in this many


@dataclass(frozen=True)
class Finalists:
    results: list[Result]
    blended: bool  # whether they may be served together, or only the best one


def is_blend(spec: TrainSpec) -> bool:
    return spec.search is None and (
        spec.effort == "best" or spec.params.model_dump() == Params().model_dump()
    )


def explore(spec: TrainSpec, runner: Runner, progress: float) -> Finalists:
    """Run the spec's trials, taking the job's progress up to `progress`."""
    examples = runner.study.examples
    if is_blend(spec):
        return Finalists(_blend(spec, runner, progress), blended=True)
    points = candidates(spec.params, spec.search, spec.seed) if spec.search else [spec.params]
    trials = [settle(params, examples, number) for number, params in enumerate(points, start=1)]
    if spec.search and spec.search.method == "halving":
        return Finalists(_halve(trials, runner, progress), blended=False)
    return Finalists(run_whole(trials, runner, progress), blended=False)


def run_whole(
    trials: list[Trial], runner: Runner, progress: float, first: bool = True
) -> list[Result]:
    legs = [Leg(trial, runner.study.folds, trial.epochs, followed=True) for trial in trials]
    return runner.run(legs, progress, lambda r: runner.monitor.trial_ended(r.report()), first)


def _blend(spec: TrainSpec, runner: Runner, progress: float) -> list[Result]:
    examples, variants = runner.study.examples, _VARIANTS[spec.effort]
    trials = [v.trial(spec.params, examples, number) for number, v in enumerate(variants, start=1)]
    if spec.effort == "default":
        return run_whole(trials, runner, progress)
    results = run_whole(trials, runner, progress / 2)
    leaders = sorted(results, key=lambda result: result.rank(runner.study.metric.sign))[:2]
    grown = [replace(variants[leader.trial.number - 1], growth=2) for leader in leaders]
    trials = [v.trial(spec.params, examples, n) for n, v in enumerate(grown, len(variants) + 1)]
    return results + run_whole(trials, runner, progress, first=False)


def _halve(trials: list[Trial], runner: Runner, progress: float) -> list[Result]:
    """Successive halving: after each rung the best go on, from the weights that they have."""
    start, sign = runner.progress, runner.study.metric.sign
    # As many as leave the last rung a choice, but the first no shorter than 1/27 of the epochs.
    rungs = 1 + min(3, int(math.log(len(trials) / 1.3, _RUNG_GROWTH)))
    alive: dict[int, Result] = {}
    for rung in range(1, rungs + 1):
        share = 1 / _RUNG_GROWTH ** (rungs - rung)
        going_on = [trial for trial in trials if rung == 1 or trial.number in alive]
        legs = [_leg_to(share, trial, alive.get(trial.number), runner) for trial in going_on]
        results = runner.run(
            legs,
            start + (progress - start) * rung / rungs,
            lambda result: runner.monitor.trial_grew(result.so_far()),
            at_least_one=rung == 1,
        )
        alive |= {result.trial.number: result for result in results}
        if runner.ran_out_of_time or rung == rungs:
            break
        results.sort(key=lambda result: result.rank(sign))
        for result in results[math.ceil(len(results) / _RUNG_THINNING) :]:
            runner.monitor.trial_ended(alive.pop(result.trial.number).report())
    for result in alive.values():
        runner.monitor.trial_ended(result.report())
    return list(alive.values())


def _leg_to(share: float, trial: Trial, paused: Result | None, runner: Runner) -> Leg:
    stop, before = math.ceil(trial.epochs * share - 1e-9), paused.leg if paused else None
    if before and before.stop == stop:  # a trial of very few epochs may be there already
        return before
    return Leg(trial, runner.study.folds, stop, before, followed=True)
