"""Rosenblatt's rule: one row at a time, and a change only after a mistake."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabkiln.model.network import Network
from tabkiln.training.examples import Batch, Rows
from tabkiln.training.stack import Stack

Matrix = NDArray[np.float32]


class PerceptronStack(Stack):
    """A batch here is only a run of rows that are encoded together. The loss counts mistakes."""

    def step(self, rows: Tensor, done: int, total: int, measure: bool = False) -> Tensor | None:
        batch = self.examples.batch(rows)
        inputs = self.network.inputs(batch.numbers, batch.codes).mT
        inputs = torch.nn.functional.pad(inputs, (0, 1), value=1.0)  # a 1 for the bias
        weight, bias = (self.network.parameters[f"dense0.{part}"] for part in ("weight", "bias"))
        joined = torch.cat([weight, bias], dim=2)
        parts = (joined, inputs, batch.targets[:, 0], batch.weights[:, 0])
        mistakes = [learn(*each) for each in zip(*(part.numpy() for part in parts), strict=True)]
        self.loss_sums += torch.tensor(mistakes)
        weight.copy_(joined[..., :-1])
        bias.copy_(joined[..., -1:])
        return None

    def to_serve(self) -> Network:
        # The rule's weights have no natural size. One size for all lets one calibration fit all.
        unit = torch.nn.functional.normalize(self.network.weights, dim=1)
        return Network(self.network.architecture, unit, self.network.scaling)

    def loss(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        wrong = outputs.argmax(dim=1, keepdim=True) != batch.targets
        return wrong.float(), outputs


def learn(weights: Matrix, inputs: Matrix, labels: Rows, sizes: Matrix) -> int:
    """Update `weights` (classes, features) from each row in turn, and count the mistakes.

    A row whose class does not beat its best rival is added to the class and taken from the rival.
    With two classes, that is adding y·x to w whenever y(w·x) ≤ 0.
    """
    mistakes = 0
    for x, label, size in zip(inputs, labels.tolist(), sizes.tolist(), strict=True):
        scores = weights.dot(x)
        own, scores[label] = scores[label], -np.inf
        rival = scores.argmax()
        if own <= scores[rival]:
            weights[label] += size * x
            weights[rival] -= size * x
            mistakes += 1
    return mistakes
