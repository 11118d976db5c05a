"""PyTorch's SGD, Adam and AdamW, with a rate, a decay and a clip for each member of a stack."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tabkiln.training.trials import Trial

_BETA1 = 0.9
_EPSILON = 1e-8


class Optimizer:
    def __init__(self, trials: Sequence[Trial], weights: Tensor, mean: Tensor, square: Tensor):
        """`trials` has one entry for each member. The tensors are (members, size)."""

        def column(numbers: list[float]) -> Tensor:
            return weights.new_tensor(numbers).unsqueeze(1)

        self._name, self._beta2 = trials[0].optimizer, trials[0].beta2
        self._weights, self._mean, self._square = weights, mean, square
        self._rates = column([trial.learning_rate for trial in trials])
        decays = [trial.weight_decay for trial in trials]
        self._decays = column(decays) if any(decays) else None
        clips = [trial.gradient_clip or math.inf for trial in trials]
        self._clips = column(clips) if min(clips) < math.inf else None
        # The input stage comes first in each row, and learns at its own paces.
        self._paces = trials[0].paces().to(weights.device)
        self._decaying = slice(trials[0].undecayed, None)

    def step(self, gradient: Tensor, rate_factor: float, count: int) -> None:
        """Take step number `count`, from 1. `gradient` is used up as scratch space."""
        rates = self._rates * rate_factor
        if self._clips is not None:
            norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_((self._clips / (norms + 1e-6)).clamp_(max=1))
        if self._decays is not None and self._name == "adamw":
            self._weights[:, self._decaying].mul_(1 - rates * self._decays)
        elif self._decays is not None:
            gradient[:, self._decaying].addcmul_(self._weights[:, self._decaying], self._decays)
        if self._name != "sgd":
            correction = math.sqrt(1 - self._beta2**count)
            rates *= correction / (1 - _BETA1**count)
            self._mean.lerp_(gradient, 1 - _BETA1)
            self._square.lerp_(gradient.square_(), 1 - self._beta2)
            torch.sqrt(self._square, out=gradient).add_(_EPSILON * correction)
            torch.div(self._mean, gradient, out=gradient)
        if len(self._paces):
            gradient[:, : len(self._paces)].mul_(self._paces)
        self._weights.addcmul_(gradient, rates, value=-1)
