"""The training step, taken by every member of a stack at once."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from tabkiln.model.layers import Tape
from tabkiln.model.network import CHUNK_ROWS, Network, Scaling
from tabkiln.training.examples import Batch
from tabkiln.training.optimizer import Optimizer, Scalar
from tabkiln.training.trials import Trial

State = dict[str, Tensor]  # each with the members along its first axis

_AVERAGE_EVERY = 4  # steps
_AVERAGE_OVER = 0.03  # of all the steps


class Source(Protocol):
    def batch(self, rows: Tensor) -> Batch: ...


class Clock(NamedTuple):
    """All that differs from one step to the next, but for the rows."""

    number: Scalar  # from 1
    rate_factor: Scalar
    pull: Scalar  # of the running average towards the weights


def first_state(weights: Tensor) -> State:
    zeros = {name: torch.zeros_like(weights) for name in ("mean", "square")}
    return {"weights": weights, "average": weights.clone(), **zeros}


class Stack:
    """Trains `state` in place. `trials` has an entry for each member, all of one shape."""

    chunk_rows = CHUNK_ROWS

    def __init__(
        self, examples: Source, trials: Sequence[Trial], scaling: Scaling, state: State
    ) -> None:
        self.examples = examples
        self.trial = trials[0]
        architecture, weights = self.trial.architecture, state["weights"]
        self.network = Network(architecture, weights, scaling)
        self._average = Network(architecture, state["average"], scaling)
        self.loss_sums = weights.new_zeros(len(weights))
        self._gradient = torch.zeros_like(weights)
        self._gradients = architecture.views(self._gradient)
        self._optimizer = Optimizer(trials, weights, self._gradient, state["mean"], state["square"])
        rates = [trial.dropout for trial in trials]
        self.dropout = Dropout(rates, weights) if any(rates) else None

    def step(self, rows: Tensor, done: int, total: int, measure: bool = False) -> Tensor | None:
        """Learn from `rows` (members, rows), after `done` of `total` steps.

        With `measure`, returns the gradient's norm in each dense layer, (members, layers).
        """
        pull = 0.0
        if self.trial.is_tuned and (done % _AVERAGE_EVERY == 0 or total < 100):
            pull = max(1 / (done // _AVERAGE_EVERY + 1), _AVERAGE_EVERY / (_AVERAGE_OVER * total))
        clock = Clock(done + 1, self.trial.rate_factor((done + 0.5) / total), min(pull, 1.0))
        return self.learn(rows, clock, measure)

    def learn(self, rows: Tensor, clock: Clock, measure: bool) -> Tensor | None:
        batch = self.examples.batch(rows)
        tape = Tape(self._gradients)
        outputs = self.network.forward(batch.numbers, batch.codes, tape, self.dropout)
        if batch.offsets is not None:
            outputs += batch.offsets
        losses, slopes = self.loss(outputs, batch)
        self.loss_sums += losses.mul_(batch.weights).sum((1, 2))
        tape.backward(slopes.mul_(batch.weights / rows.shape[1]))
        norms = self._gradient_norms() if measure else None
        self._optimizer.step(clock.rate_factor, clock.number)
        if isinstance(clock.pull, Tensor) or clock.pull:
            self._average.weights.lerp_(self.network.weights, clock.pull)
        return norms

    def to_serve(self) -> Network:
        """The tuned recipe keeps a running average of the weights, which is less noisy."""
        return self._average if self.trial.is_tuned else self.network

    def loss(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's loss (members, 1, rows), and its derivative by the outputs."""
        if batch.targets.is_floating_point():
            scaling = self.network.scaling
            errors = outputs - (batch.targets - scaling.target_center) / scaling.target_spread
            return errors.square(), errors.mul_(2)
        probabilities = outputs.softmax(dim=1)
        slopes = probabilities.scatter_(
            1, batch.targets, probabilities.gather(1, batch.targets) - 1
        )
        return outputs.log_softmax(dim=1).gather(1, batch.targets).neg_(), slopes

    def evaluate(self, network: Network, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For `rows` (members, rows): unscaled outputs, and losses (members, rows)."""
        rows, weights = rows.to(network.weights.device), network.weights
        # Filled in place: each small result that is kept stops glibc reusing a chunk's memory.
        outputs = weights.new_empty(len(rows), network.architecture.outputs, rows.shape[1])
        losses = weights.new_empty(rows.shape)
        for start in range(0, rows.shape[1], self.chunk_rows):
            chunk = slice(start, start + self.chunk_rows)
            batch = self.examples.batch(rows[:, chunk])
            raw = network.forward(batch.numbers, batch.codes)
            outputs[..., chunk] = network.unscale(raw)
            losses[:, chunk] = self.loss(raw, batch)[0].squeeze(1)
        return outputs.cpu(), losses.cpu()

    def _gradient_norms(self) -> Tensor:
        names = (f"dense{depth}.weight" for depth in range(len(self.trial.hidden) + 1))
        norms = [self._gradients[name].double().square().sum((1, 2)).sqrt() for name in names]
        return torch.stack(norms, dim=1)


class Dropout:
    """Makes masks that keep each unit's mean.

    Drawing random numbers costs more than a small layer does, so all members share one draw.
    """

    def __init__(self, rates: Sequence[float], like: Tensor) -> None:
        self._keep = 1 - like.new_tensor(rates if len(set(rates)) > 1 else rates[:1]).view(-1, 1, 1)
        self.random = torch.Generator(like.device)

    def __call__(self, x: Tensor) -> Tensor:
        noise = torch.rand(x.shape[1:], generator=self.random, device=x.device)
        mask = x.new_empty(len(self._keep), *noise.shape)
        return torch.lt(noise, self._keep, out=mask).mul_(1 / self._keep)
