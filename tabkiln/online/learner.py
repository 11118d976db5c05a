"""Predicts a block of rows, scores itself, and learns them.

The same lessons always give the same learner: there is no clock and no random state. How much the
networks learn depends on the number of rows, and not on how they were batched.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from tabkiln.model.growth import carry_over
from tabkiln.model.model import Model
from tabkiln.model.target import Classes, Target
from tabkiln.online import networks, weighing
from tabkiln.online.alarm import Alarm
from tabkiln.online.lessons import Lesson, News
from tabkiln.online.memory import BATCH_ROWS, Memory, center_and_spread
from tabkiln.online.mixer import Mixer
from tabkiln.online.model import OnlineModel, Rows
from tabkiln.online.neighbours import VIEWS, Neighbours
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Batch
from tabkiln.training.stack import Clock, Stack

BLOCK_ROWS = 32  # also the rows for each step of the networks, once they have settled
_EAGER_STEPS = 0.25  # more for each row at the start,
_EAGER_ROWS = 400  # fading over this many rows
_ALARM_EAGERNESS = 0.4  # as a share of that
_RESCALE_ROWS = 1024
_MOVED = 0.25  # in spreads
_LARGEST = 1e100  # its square is finite
_WEIGHTS = torch.ones(1, 1, 1)
_CORRECTS = torch.tensor([0.0, 1.0]).view(-1, 1, 1)  # whether each network adds to the parent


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


class Learner:
    def __init__(
        self, model: OnlineModel, memory: Memory, moments: Tensor, progress: Progress
    ) -> None:
        self.model, self.memory, self.progress = model, memory, progress
        self.moments = moments  # Adam's two, (2, members, size)
        self._stack = self._new_stack()

    @classmethod
    def start(cls, encoder: Encoder, target: Target, parent: Model | None = None) -> Self:
        width = encoder.width + (target.outputs if parent else 0)
        network = networks.untrained(networks.architecture(encoder, width, target.outputs))
        keys = np.zeros((0, network.architecture.hidden[-1]), np.float32)
        neighbours = Neighbours(keys, np.zeros((target.outputs, 0)))
        mixer = Mixer.starting_from(np.array([0.5, 0.5, 0.5] + [0.0] * VIEWS))
        model = OnlineModel(encoder, target, parent, network, neighbours, mixer, np.zeros(0))
        progress = (
            Progress(alarm=Alarm.expecting(weighing.inherit(model, parent)))
            if parent
            else Progress()
        )
        moments = torch.zeros(2, *network.weights.shape)
        return cls(model, Memory.empty(width, len(encoder.categories)), moments, progress)

    def make_room(self, news: News) -> None:
        if not news:
            return
        model, width = self.model, self.model.encoder.width
        model.encoder = news.applied_to(model.encoder)
        if flags := model.encoder.width - width:
            self.memory = replace(
                self.memory, numbers=np.pad(self.memory.numbers, [(0, 0), (0, flags)])
            )
        if isinstance(model.target, Classes):
            model.target = model.target.with_labels(news.classes)
            errors = np.pad(model.neighbours.errors, [(0, len(news.classes)), (0, 0)])
            model.neighbours = replace(model.neighbours, errors=errors)
        old = model.network.architecture
        new = networks.architecture(model.encoder, old.numbers + flags, model.target.outputs)
        if (new.numbers, new.levels, new.outputs) != (old.numbers, old.levels, old.outputs):
            model.network = networks.grown(model.network, new)
            blank = torch.zeros(2 * networks.MEMBERS, new.size)
            self.moments = carry_over(self.moments.flatten(0, 1), old, new, blank).unflatten(
                0, (2, -1)
            )
            self._stack = self._new_stack()

    def learn(self, lesson: Lesson, pause: Callable[[], None] = lambda: None) -> Outcome:
        """Room must have been made for the lesson's news. `pause` is called between blocks."""
        blended, alarms = [], np.zeros(len(lesson.rows), bool)
        with _quick_arithmetic():
            targets = self.model.target.to_network(lesson.truth).clip(-_LARGEST, _LARGEST)
            for start in range(0, len(targets), BLOCK_ROWS):
                if start:
                    pause()
                block = slice(start, start + BLOCK_ROWS)
                rows = lesson.rows[block]
                # The block's own earlier rows are not among the neighbours in any case.
                lags = np.maximum(lesson.lags[block] - np.arange(len(rows)), 0)
                answers, alarms[start + len(rows) - 1] = self._learn_block(
                    rows, targets[block], lags
                )
                blended.append(answers)
        self.model.last_label = float(lesson.truth[-1])
        return Outcome(np.concatenate(blended), alarms)

    def _learn_block(
        self, rows: Rows, targets: Floats, lags: NDArray[np.int64]
    ) -> tuple[Floats, bool]:
        model, progress = self.model, self.progress
        served, misses = weighing.predict_and_weigh(model, rows, targets, lags)
        self.memory.put(model.step, rows, targets)
        model.step += len(rows)
        # While a regression improves it misses less than its share, which is no standard to keep.
        least = 0 if isinstance(model.target, Classes) else weighing.MISSES
        if drifted := progress.alarm.rings_after(len(rows), misses, least):
            self._start_afresh()
        if model.step >= progress.rescale_at:
            self._rescale()
        self._train(len(rows))
        return served, drifted

    def _start_afresh(self) -> None:
        """After a drift, the rows from before it would only hold the networks back."""
        model, progress = self.model, self.progress
        progress.alarm, progress.rescale_at = Alarm(), model.step
        progress.drift_at = max(0, model.step - BATCH_ROWS)
        progress.eagerness = max(progress.eagerness, _ALARM_EAGERNESS)
        model.errors = model.errors[-BATCH_ROWS:]

    def _rescale(self) -> None:
        model, memory, progress = self.model, self.memory, self.progress
        span = model.step - progress.drift_at
        progress.rescale_at = model.step + min(span, _RESCALE_ROWS)
        old = model.network.scaling
        center, spread = center_and_spread(memory.numbers[memory.sample(model.step, model.step)])
        center, gain = _if_moved(
            old.center.numpy()[0, :, 0], old.gain.numpy()[0, :, 0], center, spread
        )
        new = [torch.from_numpy(each[:, None]).expand_as(old.gain) for each in (center, gain)]
        model.network.scaling = replace(old, center=new[0], gain=new[1])
        self._stack.network.scaling = model.network.scaling
        if not isinstance(model.target, Classes):
            measured = center_and_spread(memory.targets[memory.sample(model.step, span), None])
            center, gain = _if_moved(model.center, 1 / model.spread, *measured)
            model.center, model.spread = center.item(), 1 / gain.item()

    def _train(self, rows: int) -> None:
        model, progress = self.model, self.progress
        progress.owed += rows * (1 / BLOCK_ROWS + progress.eagerness * _EAGER_STEPS)
        progress.eagerness *= math.exp(-rows / _EAGER_ROWS)
        while progress.owed >= 1:
            fresh = min(model.step - progress.stepped_at, BATCH_ROWS - 1)
            places = self.memory.draw(
                model.step, model.step - progress.drift_at, fresh, progress.turns
            )
            progress.owed, progress.turns = progress.owed - 1, progress.turns + 1
            progress.stepped_at = model.step
            self._stack.learn(torch.from_numpy(places), Clock(progress.turns, 1.0, 0.0), False)

    def batch(self, rows: Tensor) -> Batch:
        """The remembered rows at these places, for the stack."""
        model, memory, places = self.model, self.memory, rows.numpy()
        numbers, targets = memory.numbers[places], memory.targets[places[:, None]]
        is_class = isinstance(model.target, Classes)
        targets = targets.astype(np.int64) if is_class else model.standardised(targets).astype("f")
        offsets = _CORRECTS * torch.from_numpy(model.base(numbers[-1])) if model.parent else None
        slots = torch.from_numpy(model.slots(memory.codes[places]))
        return Batch(torch.from_numpy(numbers), slots, torch.from_numpy(targets), _WEIGHTS, offsets)

    def _new_stack(self) -> Stack:
        network, (mean, square) = self.model.network, self.moments
        state = {"weights": network.weights, "average": network.weights}
        trials = [networks.trial(network.architecture)] * networks.MEMBERS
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
