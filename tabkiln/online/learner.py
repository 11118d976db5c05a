"""Teaches an online model: it predicts a block of rows, scores itself, and learns them."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.model.target import Classes, Target
from tabkiln.online import networks, snapshots, weighing
from tabkiln.online.alarm import Alarm
from tabkiln.online.lessons import Lesson
from tabkiln.online.memory import BATCH_ROWS, Memory
from tabkiln.online.mixer import Mixer
from tabkiln.online.model import OnlineModel
from tabkiln.online.neighbours import VIEWS, Neighbours
from tabkiln.online.replay import BLOCK_ROWS, Pace, Progress, Replayer
from tabkiln.specs import LARGEST_VALUE
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Batch

_ALARM_EAGERNESS = 0.4  # as a share of that at the start
_WEIGHTS = torch.ones(1, 1, 1)
_CORRECTS = torch.tensor([0.0, 1.0]).view(-1, 1, 1)  # whether each network adds to the parent


class Learner(Replayer[OnlineModel]):
    pace = Pace(steps=1 / BLOCK_ROWS, rate=0.01, horizons=(128, 4096))

    @classmethod
    def start(cls, encoder: Encoder, target: Target, parent: Model | None = None) -> Self:
        width = encoder.width + (target.outputs if parent else 0)
        network = networks.untrained(networks.architecture(encoder, width, target.outputs))
        keys = np.zeros((0, network.architecture.hidden[-1]), np.float32)
        model = OnlineModel(
            encoder=encoder,
            target=target,
            network=network,
            mixer=Mixer.starting_from(np.array([0.5, 0.5, 0.5] + [0.0] * VIEWS)),
            parent=parent,
            neighbours=Neighbours(keys, np.zeros((target.outputs, 0))),
            errors=np.zeros(0),
        )
        alarm = Alarm.expecting(weighing.inherit(model, parent)) if parent else Alarm()
        return cls(model, Memory.empty(width, len(encoder.categories)), Progress(alarm=alarm))

    @classmethod
    def load(cls, snapshot: stored.Stored, parent: Model | None) -> Self:
        fields, arrays, state = snapshots.unpack(snapshot)
        evidence, last_label = arrays["scalars"].tolist()
        model = OnlineModel(
            **fields,
            parent=parent,
            neighbours=Neighbours(**stored.under(arrays, "neighbours")),
            errors=arrays["errors"],
            evidence=evidence,
            last_label=last_label,
        )
        return cls(model, *state)

    def _learn_block(self, block: Lesson) -> tuple[Floats, bool]:
        model, progress, rows = self.model, self.progress, block.rows
        is_class = isinstance(model.target, Classes)
        targets = model.target.to_network(block.truth).clip(-LARGEST_VALUE, LARGEST_VALUE)
        # The block's own earlier rows are not among the neighbours in any case.
        lags = np.maximum(block.lags - np.arange(len(rows)), 0)
        served, misses = weighing.predict_and_weigh(model, rows, targets, lags)
        self._remember(rows, targets)
        model.last_label = float(block.truth[-1])
        # While a regression improves it misses less than its share, which is no standard to keep.
        least = 0 if is_class else weighing.MISSES
        if drifted := progress.alarm.rings_after(len(rows), misses, least):
            self._start_afresh()
        if model.step >= progress.rescale_at:
            self._rescale_inputs()
            if not is_class:
                recent = self.memory.sample(model.step, model.step - progress.drift_at)
                self._rescale_target(self.memory.targets[recent])
        return served, drifted

    def _start_afresh(self) -> None:
        """After a drift, the rows from before it would only hold the networks back."""
        model, progress = self.model, self.progress
        progress.alarm, progress.rescale_at = Alarm(), model.step
        progress.drift_at = max(0, model.step - BATCH_ROWS)
        progress.eagerness = max(progress.eagerness, _ALARM_EAGERNESS)
        model.errors = model.errors[-BATCH_ROWS:]

    def batch(self, rows: Tensor) -> Batch:
        model, memory, places = self.model, self.memory, rows.numpy()
        numbers, targets = memory.numbers[places], memory.targets[places[:, None]]
        is_class = isinstance(model.target, Classes)
        targets = targets.astype(np.int64) if is_class else model.standardised(targets).astype("f")
        offsets = _CORRECTS * torch.from_numpy(model.base(numbers[-1])) if model.parent else None
        slots = torch.from_numpy(model.slots(memory.codes[places]))
        return Batch(torch.from_numpy(numbers), slots, torch.from_numpy(targets), _WEIGHTS, offsets)
