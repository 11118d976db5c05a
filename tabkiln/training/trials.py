"""A trial: one candidate with every parameter settled, and what follows from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from tabkiln.model.network import Architecture, Network
from tabkiln.specs import Activation, OptimizerName

# How many times as fast as the dense layers these parts of the tuned input stage learn, and whether
# they decay. Decay would flatten the waves.
_PARTS = {"waves.frequency": (12, False), "waves": (3, False), "scale": (12, True)}
_WARM_UP = 0.05
_FALL = 0.7


@dataclass(frozen=True)
class Trial:
    family: str
    recipe: str
    hidden: list[int]
    activation: Activation
    dropout: float
    optimizer: OptimizerName
    learning_rate: float
    weight_decay: float
    epochs: int
    batch_size: int
    degree: int
    init: str
    init_scale: float
    gradient_clip: float | None
    early_stopping: int | None
    frequency: float | None

    number: int = field(kw_only=True)
    architecture: Architecture = field(kw_only=True)
    # Trials of one stream start from the same weights and see the same batches, so that a search
    # compares parameters and not luck. Trials that will be blended each have their own.
    stream: int = field(kw_only=True, default=0)
    origin: Network | None = field(kw_only=True, default=None)  # whose members it goes on from
    beta1: float = field(kw_only=True, default=0.9)

    @property
    def params(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.kw_only}

    @property
    def is_tuned(self) -> bool:
        return self.recipe == "tuned" and self.family != "perceptron"

    @property
    def keeps_best(self) -> bool:
        return self.is_tuned or self.early_stopping is not None

    @property
    def beta2(self) -> float:
        return 0.95 if self.is_tuned else 0.999

    @property
    def shape(self) -> tuple[object, ...]:
        """Trials can share a stack if these are equal."""
        schedule = (self.optimizer, self.epochs, self.batch_size, self.early_stopping)
        return (self.family, self.recipe, self.architecture, *schedule)

    def rate_factor(self, share_done: float) -> float:
        if not self.is_tuned:
            return 1.0
        return min(share_done / _WARM_UP, 1.0, (1 - share_done) / _FALL)

    def stretches(self) -> Iterator[tuple[slice, float, float]]:
        """A member's row of weights in stretches, each with its learning rate and weight decay."""
        start = 0
        for part, shapes in groupby(self.architecture.shapes.items(), lambda item: _part(item[0])):
            end = start + sum(math.prod(shape) for _, shape in shapes)
            pace, decays = _PARTS.get(part, (1, True))
            yield slice(start, end), self.learning_rate * pace, self.weight_decay * decays / pace
            start = end

    def first_weights(self, random: torch.Generator) -> Tensor:
        """One member's row of weights, (1, size)."""
        weights = torch.zeros(1, self.architecture.size)
        parameters = self.architecture.views(weights)
        if "scale" in parameters:
            parameters["scale"].fill_(1)
        if "waves.phase" in parameters:
            parameters["waves.frequency"].normal_(0, self.frequency or 1, generator=random)
            parameters["waves.phase"].uniform_(-math.pi, math.pi, generator=random)
            mix = parameters["waves.mix.weight"]
            mix.normal_(0, (3 * mix.shape[-1]) ** -0.5, generator=random)
        # The tuned recipe and the perceptron start with a last layer of zeros.
        for depth in range(
            len(self.hidden) + (self.recipe == "plain" and self.family != "perceptron")
        ):
            weight, bias = parameters[f"dense{depth}.weight"], parameters[f"dense{depth}.bias"]
            self._draw_layer(weight, bias, random)
        return weights

    def _draw_layer(self, weight: Tensor, bias: Tensor, random: torch.Generator) -> None:
        _, after, before = weight.shape
        if self.init == "torch":
            weight.uniform_(-(before**-0.5), before**-0.5, generator=random)
            bias.uniform_(-(before**-0.5), before**-0.5, generator=random)
        else:
            variance = {"xavier": 2 / (before + after), "he": 2 / (before or 1), "normal": 1}
            weight.normal_(0, math.sqrt(variance[self.init]), generator=random)
        weight.mul_(self.init_scale)
        bias.mul_(self.init_scale)


def _part(parameter: str) -> str:
    return next((part for part in _PARTS if parameter.startswith(part)), "")
