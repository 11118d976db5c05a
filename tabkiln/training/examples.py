"""The labelled rows of a table, encoded once and shared by every fold of every trial."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.model.target import Classes, Quantity, Target
from tabkiln.tables import values
from tabkiln.tables.encoding import Encoder, Floats
from tabkiln.tables.table import Table
from tabkiln.training.problem import Problem

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    numbers: Tensor  # (members, rows, numbers)
    codes: Tensor  # (members, rows, categories)
    targets: Tensor  # (members, 1, rows)
    weights: Tensor  # (members, 1, rows)


@dataclass(frozen=True)
class Examples:
    encoder: Encoder
    target: Target
    source_rows: Rows  # where each example is in the table
    truth: Floats  # in the target's own units, for scoring
    row_weights: Floats  # the user's, for scoring
    numbers: Tensor
    codes: Tensor
    targets: Tensor
    weights: Tensor  # in the loss: row weights times class weights, with a mean of 1
    warnings: list[str]

    def __len__(self) -> int:
        return len(self.truth)

    def to(self, device: torch.device) -> Self:
        names = ("numbers", "codes", "targets", "weights")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})

    def batch(self, rows: Tensor) -> Batch:
        """Each member's own rows; `rows` is (members, rows)."""
        members, count = rows.shape
        flat = rows.flatten()
        return Batch(
            self.numbers.index_select(0, flat).unflatten(0, rows.shape),
            self.codes.index_select(0, flat).unflatten(0, rows.shape),
            self.targets.index_select(0, flat).view(members, 1, count),
            self.weights.index_select(0, flat).view(members, 1, count),
        )


def prepare(problem: Problem, table: Table) -> Examples:
    cells = table.cells([problem.target.name])
    target: Target
    if problem.task == "classification":
        target = Classes.fit(problem.target, cells)
    else:
        target = Quantity.fit(problem.target, cells, problem.transform)
    truth = target.truth(cells)
    labelled = ~np.isnan(truth)
    weights = _row_weights(problem, table, labelled)
    kept = np.flatnonzero(labelled & (weights > 0))
    if len(kept) < 4:
        raise InvalidInputError("Fewer than 4 rows have both a target and a weight above 0.")

    encoder = Encoder.fit(table, problem.inputs)
    encoded = encoder.encode(table)
    warnings = encoded.warnings
    if unlabelled := int((~labelled).sum()):
        warnings.append(f"Left out {unlabelled:,} rows that have no {quoted(target.name)}.")
    selection = slice(None) if len(kept) == table.rows else kept  # a slice does not copy
    truth, row_weights = truth[kept], weights[kept] / weights[kept].max()
    weights = row_weights
    if isinstance(target, Classes):
        warnings += _rare_classes(target, truth)
        weights = weights * _class_weights(problem, target, truth, weights)[truth.astype(int)]
    return Examples(
        encoder,
        target,
        source_rows=kept,
        truth=truth,
        row_weights=row_weights,
        numbers=torch.from_numpy(encoded.numbers[selection]),
        codes=torch.from_numpy(encoded.codes[selection]),
        targets=torch.from_numpy(target.to_network(truth)),
        weights=torch.from_numpy(weights / weights.mean()).float(),
        warnings=warnings,
    )


def _row_weights(problem: Problem, table: Table, labelled: NDArray[np.bool_]) -> Floats:
    name = problem.spec.weight_column
    if name is None:
        return np.ones(table.rows)
    weights: Floats = values.read(table.cells([name]), [name], "number").to_numpy()
    if len(gaps := np.flatnonzero(labelled & ~np.isfinite(weights))):
        raise InvalidInputError(
            f"The weight column {quoted(name)} has no number in the rows {listed(gaps + 1, 5)}."
        )
    return weights


def _class_weights(problem: Problem, target: Classes, truth: Floats, weights: Floats) -> Floats:
    asked = problem.spec.class_weights
    if asked == "balanced":
        totals = np.bincount(truth.astype(int), weights, minlength=target.outputs)
        return 1 / np.where(totals > 0, totals, 1.0)
    factors = np.ones(target.outputs)
    for label, factor in (asked or {}).items():
        factors[target.find(label, "class_weights")] = factor
    return factors


def _rare_classes(target: Classes, truth: Floats) -> list[str]:
    counts = np.bincount(truth.astype(int), minlength=target.outputs)
    rare = [label for label, count in zip(target.labels, counts, strict=True) if count < 5]
    text = f"The classes {listed(rare)} have fewer than 5 rows, too few to learn or score well."
    return [text] if rare else []
