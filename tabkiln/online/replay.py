"""Small networks that learn by replaying the latest rows: for online models and for policies.

The same lessons always give the same result: there is no clock and no random state. How much the
networks learn depends on the number of rows, and not on how they were batched.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from tabkiln.model.growth import carry_over
from tabkiln.model.target import Classes
from tabkiln.online import networks
from tabkiln.online.alarm import Alarm
from tabkiln.online.learned import Learned, Rows
from tabkiln.online.lessons import Lesson, News
from tabkiln.online.memory import BATCH_ROWS, Memory, center_and_spread
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Batch
from tabkiln.training.stack import Clock, Stack

Taught = TypeVar("Taught", bound=Learned)

BLOCK_ROWS = 32
_EAGER_STEPS = 0.25  # more for each row at the start,
_EAGER_ROWS = 400  # fading over this many rows
_RESCALE_ROWS = 1024
_MOVED = 0.25  # in spreads


@dataclass(frozen=True)
class Pace:
    steps: float  # of the networks for each row, once they have settled
    rate: float
    horizons: tuple[int, int]  # the mean age of the rows that each network replays


class Progress(BaseModel):
    turns: int = 0  # steps of the networks
    owed: float = 1.0  # and those that they are behind by
    stepped_at: int = 0  # this and the next two are steps of the model, which count rows
    rescale_at: int = 1
    drift_at: int = 0
    eagerness: float = 1.0
    alarm: Alarm = Alarm()


@dataclass(frozen=True)
class Outcome:
    """What was predicted for each row of a lesson, just before its block was learned."""

    blended: Floats
    alarms: NDArray[np.bool_]


class Replayer(ABC, Generic[Taught]):
    pace: ClassVar[Pace]

    def __init__(
        self, model: Taught, memory: Memory, progress: Progress, moments: Tensor | None = None
    ) -> None:
        """`moments` are Adam's two, (2, members, size)."""
        self.model, self.memory, self.progress = model, memory, progress
        self.moments = torch.zeros(2, *model.network.weights.shape) if moments is None else moments
        self._stack = self._new_stack()

    def make_room(self, news: News) -> None:
        if not news:
            return
        model, width = self.model, self.model.encoder.width
        model.encoder = news.applied_to(model.encoder)
        if flags := model.encoder.width - width:
            numbers = np.pad(self.memory.numbers, [(0, 0), (0, flags)])
            self.memory = replace(self.memory, numbers=numbers)
        if news.classes and isinstance(model.target, Classes):
            model.target = model.target.with_labels(news.classes)
            model.add_outputs(len(news.classes))
        old = model.network.architecture
        new = networks.architecture(model.encoder, old.numbers + flags, model.target.outputs)
        if (new.numbers, new.levels, new.outputs) != (old.numbers, old.levels, old.outputs):
            model.network = networks.grown(model.network, new)
            blank = torch.zeros(2 * networks.MEMBERS, new.size)
            moments = carry_over(self.moments.flatten(0, 1), old, new, blank)
            self.moments = moments.unflatten(0, (2, -1))
            self._stack = self._new_stack()

    def learn(self, lesson: Lesson, pause: Callable[[], None] = lambda: None) -> Outcome:
        """Room must have been made for the lesson's news. `pause` is called between blocks."""
        blended, alarms = [], np.zeros(len(lesson.rows), bool)
        with _quick_arithmetic():
            for start in range(0, len(lesson.rows), BLOCK_ROWS):
                if start:
                    pause()
                block = lesson[start : start + BLOCK_ROWS]
                answers, alarms[start + len(block.rows) - 1] = self._learn_block(block)
                self._train(len(block.rows))
                blended.append(answers)
        return Outcome(np.concatenate(blended), alarms)

    @abstractmethod
    def _learn_block(self, block: Lesson) -> tuple[Floats, bool]:
        """Predict and remember it. Returns the predictions, and whether the alarm rang."""

    @abstractmethod
    def batch(self, rows: Tensor) -> Batch:
        """The remembered rows at these places, for the stack."""

    def _remember(self, rows: Rows, targets: Floats) -> None:
        self.memory.put(self.model.step, rows, targets)
        self.model.step += len(rows)

    def _rescale_inputs(self) -> None:
        model, memory, progress = self.model, self.memory, self.progress
        progress.rescale_at = model.step + min(model.step - progress.drift_at, _RESCALE_ROWS)
        measured = center_and_spread(memory.numbers[memory.sample(model.step, model.step)])
        old = model.network.scaling
        moved = _if_moved(old.center.numpy()[0, :, 0], old.gain.numpy()[0, :, 0], *measured)
        center, gain = (torch.from_numpy(each[:, None]).expand_as(old.gain) for each in moved)
        model.network.scaling = self._stack.network.scaling = replace(old, center=center, gain=gain)

    def _rescale_target(self, targets: Floats) -> None:
        model = self.model
        measured = center_and_spread(targets[:, None])
        center, gain = _if_moved(model.center, 1 / model.spread, *measured)
        model.center, model.spread = center.item(), 1 / gain.item()

    def _train(self, rows: int) -> None:
        step, progress = self.model.step, self.progress
        progress.owed += rows * (self.pace.steps + progress.eagerness * _EAGER_STEPS)
        progress.eagerness *= math.exp(-rows / _EAGER_ROWS)
        while progress.owed >= 1:
            fresh, span = min(step - progress.stepped_at, BATCH_ROWS - 1), step - progress.drift_at
            places = self.memory.draw(step, span, fresh, progress.turns, self.pace.horizons)
            progress.owed, progress.turns = progress.owed - 1, progress.turns + 1
            progress.stepped_at = step
            self._stack.learn(torch.from_numpy(places), Clock(progress.turns, 1.0, 0.0), False)

    def _new_stack(self) -> Stack:
        network, (mean, square) = self.model.network, self.moments
        state = {"weights": network.weights, "average": network.weights}
        trials = [networks.trial(network.architecture, self.pace.rate)] * networks.MEMBERS
        return Stack(self, trials, network.scaling, state | {"mean": mean, "square": square})


def _if_moved(
    center: Floats | float, gain: Floats | float, new_center: Floats, spread: Floats
) -> tuple[Floats, Floats]:
    """A new scaling upsets what was learned, so it is taken only if it differs beyond noise.

    A column that has stopped varying keeps the gain that its weights were learned with.
    """
    varies = spread > 1e-150
    change = np.abs(new_center - center) / spread + np.abs(np.log(spread * gain))
    moved = ~varies | (change > _MOVED)
    return np.where(moved, new_center, center), np.where(moved & varies, 1 / spread, gain)


@contextmanager
def _quick_arithmetic() -> Iterator[None]:
    # Adam's averages for an idle level decay into denormals, which some processors crawl through.
    torch.set_flush_denormal(True)
    try:
        with torch.inference_mode(), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
