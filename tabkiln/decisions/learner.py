"""Teaches a policy. Its lessons are an online model's, with the action as each row's last code."""

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabkiln.decisions.policy import Policy
from tabkiln.decisions.ridges import Ridges
from tabkiln.model import stored
from tabkiln.model.target import Classes
from tabkiln.online import networks, snapshots
from tabkiln.online.learned import Rows
from tabkiln.online.lessons import Lesson, read_inputs
from tabkiln.online.memory import Memory
from tabkiln.online.mixer import Mixer
from tabkiln.online.replay import Pace, Progress, Replayer
from tabkiln.specs import Label
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats, Table
from tabkiln.training.examples import Batch

# In spreads. It is far, because the rare large reward may be all that a policy is for.
_FURTHEST = 100
_NOISE_ROWS, _NOISE_PRIOR_ROWS = 500, 16
_LEAST_NOISE = 0.01


def read_lesson(
    policy: Policy, actions: list[Label], table: Table, taken: NDArray[np.int64], rewards: Floats
) -> Lesson:
    """`actions` begins with those that the policy knows, and `taken` has places among them."""
    news, rows = read_inputs(policy, table, actions[policy.target.outputs :])
    codes = np.column_stack([rows.codes, taken]).astype(np.int32)
    return Lesson(news, Rows(rows.numbers, codes), rewards, np.zeros(len(rows), np.int64))


def split(rows: Rows) -> tuple[Rows, NDArray[np.int32]]:
    """A lesson's rows as contexts and actions."""
    return Rows(rows.numbers, rows.codes[..., :-1]), rows.codes[..., -1]


class PolicyLearner(Replayer[Policy]):
    # A reward says less than a label, so each is replayed more often, and for longer.
    pace = Pace(steps=1 / 8, rate=0.005, horizons=(512, 8192))

    @classmethod
    def start(cls, encoder: Encoder, actions: Classes) -> Self:
        shape = networks.architecture(encoder, encoder.width, actions.outputs)
        policy = Policy(
            encoder=encoder,
            target=actions,
            network=networks.untrained(shape),
            mixer=Mixer.starting_from(np.array([1, 0.4, 0.2, 0.4])),
            ridges=Ridges.sized_for(encoder, actions.outputs),
        )
        return cls(policy, Memory.empty(encoder.width, len(encoder.categories) + 1), Progress())

    @classmethod
    def load(cls, snapshot: stored.Stored) -> Self:
        fields, arrays, state = snapshots.unpack(snapshot)
        ridges = Ridges(**stored.under(arrays, "ridges"))
        return cls(Policy(**fields, ridges=ridges, noise=arrays["noise"].item()), *state)

    def _learn_block(self, block: Lesson) -> tuple[Floats, bool]:
        policy, memory, (contexts, taken) = self.model, self.memory, split(block.rows)
        opinions = policy.opinions(contexts)[0][:, None, taken, np.arange(len(taken))]
        expected = policy.center + policy.spread * policy.mixer.mix(opinions)[0]
        if policy.step:
            self._weigh(opinions, block.truth)
        self._remember(block.rows, block.truth)
        self._rescale_target(memory.targets[: policy.step])  # every one, as few may differ from 0
        rewards = block.truth
        if policy.step >= self.progress.rescale_at:
            self._rescale_inputs()
            if policy.step <= len(memory):  # the sums so far were made with a rougher scaling
                contexts, taken = split(Rows(memory.numbers, memory.codes)[: policy.step])
                rewards = memory.targets[: policy.step]
                policy.ridges = Ridges.empty(*policy.ridges.products.shape)
        rewards = policy.center + policy.spread * self._standardised(rewards)
        policy.ridges = policy.ridges.after(policy.terms(contexts), taken, rewards)
        return expected, False

    def _weigh(self, opinions: Floats, rewards: Floats) -> None:
        policy, rows = self.model, len(rewards)
        errors = self._standardised(rewards) - policy.mixer.mix(opinions)
        share = rows / min(policy.step + rows + _NOISE_PRIOR_ROWS, _NOISE_ROWS)
        policy.noise += share * (float(np.mean(errors * errors)) - policy.noise)
        usual = math.sqrt(max(policy.noise, _LEAST_NOISE))
        policy.mixer = policy.mixer.after(opinions / usual, errors / usual, None)

    def _standardised(self, rewards: Floats) -> Floats:
        return ((rewards - self.model.center) / self.model.spread).clip(-_FURTHEST, _FURTHEST)

    def batch(self, rows: Tensor) -> Batch:
        """Only the output of the action that was taken has a weight."""
        memory, places = self.memory, rows.numpy()
        contexts, taken = split(Rows(memory.numbers, memory.codes)[places])
        targets = self._standardised(memory.targets[places[:, None]]).astype("f")
        weights = (taken[:, None] == np.arange(self.model.target.outputs)[:, None]).astype("f")
        numbers, slots = contexts.numbers, self.model.slots(contexts.codes)
        return Batch(*map(torch.from_numpy, (numbers, slots, targets, weights)))
