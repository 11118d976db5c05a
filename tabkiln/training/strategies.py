"""Which trials to run, and for how long: a user's search, or the tuned recipe's own blend."""

import math
from dataclasses import dataclass
from typing import Any

from tabkiln.specs import Params, TrainSpec
from tabkiln.training.recipes import settle
from tabkiln.training.records import Result
from tabkiln.training.runner import Runner
from tabkiln.training.search import candidates
from tabkiln.training.study import Leg
from tabkiln.training.trials import Trial

# No one setting suits both smooth, noisy tables and sharp, exact ones. So both kinds of network
# are trained, and the out-of-fold predictions weigh them.
_DEFAULT_BLEND: list[dict[str, Any]] = [
    {"frequency": 0.2, "dropout": 0.05},
    {"frequency": 2.0},
]
_HALVING_FACTOR = 3


@dataclass(frozen=True)
class Finalists:
    results: list[Result]
    blended: bool  # whether they may be served together, or only the best one


def is_blend(spec: TrainSpec) -> bool:
    return spec.search is None and (spec.effort == "best" or spec.params == Params())


def explore(spec: TrainSpec, runner: Runner, progress: float) -> Finalists:
    """Run the spec's trials, taking the job's progress up to `progress`."""
    examples = runner.study.examples
    if is_blend(spec):
        return Finalists(_blend(spec, runner, progress), blended=True)
    points = candidates(spec.params, spec.search, spec.seed) if spec.search else [spec.params]
    trials = [settle(params, examples, number) for number, params in enumerate(points, start=1)]
    if spec.search and spec.search.method == "halving":
        return Finalists(_halve(trials, runner, progress), blended=False)
    return Finalists(_run_whole(trials, runner, progress), blended=False)


def _run_whole(
    trials: list[Trial], runner: Runner, progress: float, first: bool = True
) -> list[Result]:
    legs = [Leg(trial, runner.study.folds, trial.epochs) for trial in trials]
    return runner.run(legs, progress, lambda r: runner.monitor.trial_ended(r.report()), first)


def _blend(spec: TrainSpec, runner: Runner, progress: float) -> list[Result]:
    asked = spec.params.model_dump(exclude_none=True)
    trials = [
        settle(Params(**variant | asked), runner.study.examples, number, stream=number)
        for number, variant in enumerate(_DEFAULT_BLEND, start=1)
    ]
    return _run_whole(trials, runner, progress)


def _halve(trials: list[Trial], runner: Runner, progress: float) -> list[Result]:
    """Successive halving: after each rung the best third go on, from the weights that they have."""
    study, start = runner.study, runner.progress
    rungs = 1 + min(3, int(math.log(len(trials) / 1.3, _HALVING_FACTOR)))
    leaders: list[Result] = []
    for rung in range(rungs):
        share = float(_HALVING_FACTOR) ** (rung + 1 - rungs)
        paused = [(r.trial, r.leg) for r in leaders] if rung else [(t, None) for t in trials]
        legs = []
        for trial, before in paused:
            stop = math.ceil(trial.epochs * share)
            is_there = before is not None and before.stop == stop
            legs.append(before if before and is_there else Leg(trial, study.folds, stop, before))
        results = runner.run(
            legs, start + (progress - start) * (rung + 1) / rungs, at_least_one=not rung
        )
        results.sort(key=lambda result: result.rank(study.metric.sign))
        if runner.ran_out_of_time or rung == rungs - 1:
            resumed = {result.trial.number for result in results}
            leaders = results + [r for r in leaders if r.trial.number not in resumed]
            break
        survivors = math.ceil(len(results) / _HALVING_FACTOR)
        leaders = results[:survivors]
        for result in results[survivors:]:
            runner.monitor.trial_ended(result.report())
    for result in leaders:
        runner.monitor.trial_ended(result.report())
    return leaders
