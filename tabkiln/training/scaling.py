"""Measures a fold's scaling on its training rows, and on no others."""

import numpy as np
import torch
from torch import Tensor

from tabkiln.model.network import Architecture, Polynomial, Scaling, Slots
from tabkiln.model.target import Quantity
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Examples, Rows

_BLOCK_CELLS = 4_000_000


def fit_scaling(examples: Examples, rows: Rows, architecture: Architecture) -> Scaling:
    """The scaling of one member. The tuned recipe's is robust to outliers."""
    polynomial = Polynomial(architecture.numbers, architecture.degree)
    numbers = polynomial(examples.numbers)
    center, gain = np.zeros((2, architecture.terms))
    width = max(1, _BLOCK_CELLS // len(rows))
    for start in range(0, architecture.terms, width):
        block = slice(start, start + width)
        columns = numbers[:, block].index_select(0, torch.from_numpy(rows)).T.contiguous().numpy()
        center[block], gain[block] = _center_and_gain(columns, architecture.embedding is not None)

    target_center, target_spread = 0.0, 1.0
    if isinstance(examples.target, Quantity):
        targets = examples.targets.numpy()[rows].astype(float)
        target_center, target_spread = targets.mean(), targets.std() or 1.0
    shares = _level_shares(examples, rows, architecture)
    parts = (center, gain, shares, target_center, target_spread)
    return Scaling(*(torch.as_tensor(part, dtype=torch.float32).view(1, -1, 1) for part in parts))


def _center_and_gain(columns: Floats, robust: bool) -> tuple[Floats, Floats]:
    columns.sort(axis=1)  # NaN goes last
    counts = np.array([max(1, np.searchsorted(column, np.float32(np.inf))) for column in columns])
    places = np.rint(np.outer(counts - 1, [0, 0.25, 0.5, 0.75, 1])).astype(int)
    low, lower, median, upper, high = np.take_along_axis(columns, places, axis=1).T.astype(float)
    if robust:
        center, spread = median, np.where(upper > lower, upper - lower, (high - low) / 2)
    else:
        present = [
            column[:count].astype(float) for column, count in zip(columns, counts, strict=True)
        ]
        center, spread = np.array([(column.mean(), column.std()) for column in present]).T
    return np.nan_to_num(center), np.where(high > low, 1 / spread.clip(min=1e-20), 0)


def _level_shares(examples: Examples, rows: Rows, architecture: Architecture) -> Tensor:
    one_hot = Slots(architecture.one_hot)
    counts = torch.zeros(one_hot.total)
    for chunk in torch.from_numpy(rows).split(65_536) if one_hot.total else ():
        slots, _ = one_hot.find(examples.codes[chunk].unsqueeze(0))
        counts += slots.flatten().bincount(minlength=one_hot.total)
    return counts / len(rows)
