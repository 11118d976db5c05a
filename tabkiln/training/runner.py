"""Runs rounds of legs on this worker's cores, a stack to a core.

That beats several cores on one stack: the products are small, and no stack is held up when another
program takes a core.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Protocol

import numpy as np
import torch

from tabkiln.training import lanes
from tabkiln.training.fitting import fit
from tabkiln.training.packing import pack
from tabkiln.training.records import Result
from tabkiln.training.report import TrialReport
from tabkiln.training.shelf import Shelf
from tabkiln.training.sketches import Sketcher
from tabkiln.training.study import Leg, Member, Study

_WORTH_SHARING = 5e10  # of `Member.cost`: a few seconds on one core
_LOOK_SECONDS = 0.1


class Monitor(Protocol):
    def progress(self, share: float) -> None:
        """Called several times a second. Raises to cancel."""

    def trial_grew(self, trial: TrialReport) -> None: ...

    def trial_ended(self, trial: TrialReport) -> None: ...

    def offer_work(self, is_open: bool) -> None:
        """Says whether there are stacks that another worker could usefully take."""


class OthersWillFinishError(Exception):
    """A helper has nothing left to claim in this round."""


@dataclass
class Runner:
    study: Study
    shelf: Shelf
    monitor: Monitor
    cores: int
    deadline: float = math.inf
    helping: bool = False
    progress: float = 0.0
    ran_out_of_time: bool = False

    @property
    def on_gpu(self) -> bool:
        return self.study.device.type == "cuda"

    @property
    def warnings(self) -> list[str]:
        late = "The time_limit was reached, and this is the best model so far."
        return [late] if self.ran_out_of_time else []

    def run(
        self,
        legs: Sequence[Leg],
        progress: float,
        on_result: Callable[[Result], None] = lambda _: None,
        at_least_one: bool = False,
    ) -> list[Result]:
        """Train what is not on the shelf, taking the job's progress up to `progress`.

        Legs that the time limit comes before have no result, but `at_least_one` exempts the first.
        """
        work = _Round(self, legs, progress, on_result, legs[0] if at_least_one else None)
        work.train(claiming=True)
        if self.helping and work.untrained():
            raise OthersWillFinishError
        # Racing the helpers for what they hold needs no waiting, and no care for one that dies.
        work.train(claiming=False)
        self.progress = progress
        results = [work.results[leg.key] for leg in legs if leg.key in work.results]
        cut_short = any(record.out_of_time for result in results for record in result.records)
        self.ran_out_of_time |= cut_short or len(results) < len(legs)
        return results

    def train_stack(
        self, members: list[Member], deadline: float, report: Callable[[float], None]
    ) -> None:
        """What a lane does."""

        def pulse(done: float) -> bool:
            report(done)
            return members[0].leg.is_in_time(deadline)

        # Adam's averages for a dead unit decay into denormals, which some processors crawl through.
        torch.set_flush_denormal(True)
        # Once it has freed a large block, glibc stops giving each step's memory back to the kernel.
        np.empty(30 << 20, np.uint8)
        with torch.inference_mode(), np.errstate(all="ignore"):
            earlier = [self.shelf.get(Member(m.leg.after, m.fold)) for m in members if m.leg.after]
            fitted = fit(self.study, members, earlier, pulse, Sketcher(self.shelf, members))
            for pair in zip(members, fitted, strict=True):
                self.shelf.put(*pair)


class _Round:
    def __init__(
        self,
        runner: Runner,
        legs: Sequence[Leg],
        progress: float,
        on_result: Callable[[Result], None],
        exempt: Leg | None,
    ) -> None:
        self._runner, self._shelf = runner, runner.shelf
        self._on_result, self._exempt = on_result, exempt
        self._untrained = [member for leg in legs for member in leg.members]
        self._keys = {leg.key for leg in legs}
        self._goal = progress
        self._progress_per_cost = (progress - runner.progress) / (_cost(self._untrained) or 1)
        self._running: dict[lanes.Lane, list[Member]] = {}
        self.results: dict[str, Result] = {}

    def untrained(self) -> list[Member]:
        """The members still to train, after taking in whatever is new on the shelf."""
        legs = {member.leg.key: member.leg for member in self._untrained}
        self._untrained = [member for member in self._untrained if not self._shelf.has(member)]
        unfinished = {member.leg.key for member in self._untrained}
        for key, leg in legs.items():
            if key not in unfinished:
                self.results[key] = self._shelf.result(leg)
                self._on_result(self.results[key])
        return self._untrained

    def train(self, claiming: bool) -> None:
        runner = self._runner
        waiting = deque(pack(self.untrained(), runner.cores, runner.on_gpu))
        is_large = len(waiting) > runner.cores and _cost(self._untrained) > _WORTH_SHARING
        runner.monitor.offer_work(claiming and is_large)
        try:
            while waiting or self._running:
                if waiting and len(self._running) < runner.cores:
                    deadline = self._deadline(waiting)
                    self._start(waiting.popleft(), claiming, deadline)
                else:
                    self._watch(is_race=not claiming)
        finally:
            for lane in self._running:
                lane.stop()
        self.untrained()

    def _deadline(self, waiting: deque[list[Member]]) -> float:
        """For the next stack. If the exempt leg's folds must take turns, they share the time."""
        runner, now = self._runner, time.monotonic()
        if not any(member.leg is self._exempt for member in waiting[0]):
            return runner.deadline
        turns = [_cost(stack) for stack in waiting if any(m.leg is self._exempt for m in stack)]
        if len(turns) <= runner.cores - len(self._running):
            return runner.deadline
        return now + (runner.deadline - now) * min(1, runner.cores * turns[0] / sum(turns))

    def _start(self, stack: list[Member], claiming: bool, deadline: float) -> None:
        runner = self._runner
        stack = [m for m in stack if m.leg.is_in_time(runner.deadline) or m.leg is self._exempt]
        stack = [member for member in stack if not self._shelf.has(member)]
        if claiming:  # stopping at the first refusal keeps two workers from splitting a stack
            stack = list(takewhile(self._shelf.claim, stack))
        for member in stack:  # here, so that it is measured once and not in every lane
            runner.monitor.progress(runner.progress)
            runner.study.scaling(member.fold, member.trial)
        if stack:
            fork = lanes.CAN_FORK and not runner.on_gpu  # CUDA does not survive one
            self._running[lanes.Lane(partial(runner.train_stack, stack, deadline), fork)] = stack

    def _watch(self, is_race: bool) -> None:
        for lane in lanes.ended(list(self._running), _LOOK_SECONDS):
            del self._running[lane]
            lane.join()
            self.untrained()
        for lane, stack in list(self._running.items()) if is_race else ():
            if all(map(self._shelf.has, stack)):
                del self._running[lane]
                lane.stop()
        for key, sketch in () if self._runner.helping else self._shelf.take_sketches():
            if key in self._keys and key not in self.results:
                self._runner.monitor.trial_grew(sketch)
        under_way = sum(lane.done * _cost(stack) for lane, stack in self._running.items())
        left = max(0.0, _cost(self._untrained) - under_way)
        self._runner.monitor.progress(self._goal - left * self._progress_per_cost)


def _cost(members: Sequence[Member]) -> float:
    return sum(member.cost for member in members)
