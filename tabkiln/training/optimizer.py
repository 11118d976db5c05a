"""PyTorch's SGD, Adam and AdamW, with a rate, a decay and a clip for each member of a stack.

This calls the fused kernels behind torch.optim, whose own Python would take as long as a step.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from tabkiln.training.trials import Trial

Scalar = float | Tensor  # a tensor where a CUDA graph must read a new value at each replay
_ADAMS = {"adam": torch._fused_adam_, "adamw": torch._fused_adamw_}


class Optimizer:
    def __init__(
        self,
        trials: Sequence[Trial],
        weights: Tensor,
        gradient: Tensor,
        mean: Tensor,
        square: Tensor,
    ) -> None:
        """`trials` has one entry for each member. The tensors are (members, size)."""
        self._name, self._beta1, self._beta2 = trials[0].optimizer, trials[0].beta1, trials[0].beta2
        self._gradient = gradient
        self._count = weights.new_zeros(())
        clips = [[trial.gradient_clip or math.inf] for trial in trials]
        self._clips = weights.new_tensor(clips) if min(clips) < [math.inf] else None
        # The stretches of the four tensors that share a rate and a decay go in one call.
        self._groups: dict[tuple[float, float], list[list[Tensor]]]
        self._groups = defaultdict(lambda: [[], [], [], []])
        for member, trial in enumerate(trials):
            for stretch, rate, decay in trial.stretches():
                lists = self._groups[rate, decay]
                for views, tensor in zip(lists, (weights, gradient, mean, square), strict=True):
                    views.append(tensor[member, stretch])

    def step(self, rate_factor: Scalar, count: Scalar) -> None:
        """Take step number `count`, from 1."""
        if self._clips is not None:
            norms = torch.linalg.vector_norm(self._gradient, dim=1, keepdim=True)
            self._gradient.mul_((self._clips / (norms + 1e-6)).clamp_(max=1))
        self._count.fill_(count)
        for (rate, decay), (weights, gradients, means, squares) in self._groups.items():
            if self._name == "sgd":
                torch._fused_sgd_(
                    weights, gradients, [], lr=rate * rate_factor, weight_decay=decay,
                    momentum=0, dampening=0, nesterov=False, maximize=False, is_first_step=False,
                )  # fmt: skip
            else:
                _ADAMS[self._name](
                    weights, gradients, means, squares, [], [self._count] * len(weights),
                    lr=rate * rate_factor, weight_decay=decay,
                    beta1=self._beta1, beta2=self._beta2, eps=1e-8, amsgrad=False, maximize=False,
                )  # fmt: skip
