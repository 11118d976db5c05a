"""The labelled rows of a table, encoded once and shared by every fold of every trial."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.model.target import Classes, Quantity, Target
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Floats, Table
from tabkiln.training.problem import Problem

Rows = NDArray[np.int64]
_TENSORS = ("numbers", "codes", "targets", "weights")


@dataclass(frozen=True)
class Batch:
    numbers: Tensor  # (members, rows, numbers)
    codes: Tensor  # (members, rows, categories)
    targets: Tensor  # (members, 1, rows)
    weights: Tensor  # (members, 1, rows)
    offsets: Tensor | None = None  # added to the outputs, where the networks learn a correction


@dataclass(frozen=True)
class Examples:
    encoder: Encoder
    target: Target
    table_rows: int
    source_rows: Rows  # where each example is in the table
    truth: Floats  # in the target's own units, for scoring
    row_weights: Floats  # the user's, for scoring
    class_weights: Floats | None
    numbers: Tensor
    codes: Tensor
    targets: Tensor
    weights: Tensor  # in the loss: row weights times class weights, with a mean of 1
    warnings: list[str]

    def __len__(self) -> int:
        return len(self.truth)

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: getattr(self, name).to(device) for name in _TENSORS})

    def subset(self, rows: Rows) -> Self:
        names = ("source_rows", "truth", "row_weights", *_TENSORS)
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def weighted(self, factors: Floats) -> Self:
        weights = _with_mean_of_1(self.weights.numpy() * factors)
        return replace(self, row_weights=self.row_weights * factors, weights=weights)

    def with_class_weights(self, factors: Floats) -> Self:
        weights = _with_mean_of_1(self.row_weights * factors[self.targets.numpy()])
        return replace(self, class_weights=factors, weights=weights)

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
    target: Target
    if problem.task == "classification":
        target = Classes.fit(problem.target, table.cells([problem.target.name]))
    else:
        target = Quantity.fit(problem.target, table, problem.transform)
    encoder = Encoder.fit(table, problem.inputs)
    examples = gather(encoder, target, table, problem.spec.weight_column)
    if isinstance(target, Classes) and problem.spec.class_weights:
        return examples.with_class_weights(
            _class_weights(problem, target, examples.truth, examples.row_weights)
        )
    return examples


def gather(encoder: Encoder, target: Target, table: Table, weight_column: str | None) -> Examples:
    """The rows that have a target, and a weight above 0."""
    truth = target.truth(table)
    labelled = ~np.isnan(truth)
    weights = _row_weights(weight_column, table, labelled)
    kept = np.flatnonzero(labelled & (weights > 0))
    if len(kept) < 4:
        raise InvalidInputError("Fewer than 4 rows have both a target and a weight above 0.")

    encoded = encoder.encode(table)
    warnings = encoded.warnings
    if unlabelled := int((~labelled).sum()):
        warnings.append(f"Left out {unlabelled:,} rows that have no {quoted(target.name)}.")
    selection = slice(None) if len(kept) == table.rows else kept  # a slice does not copy
    truth, weights = truth[kept], weights[kept] / weights[kept].max()
    targets = torch.from_numpy(target.to_network(truth))
    if isinstance(target, Classes):
        warnings += _rare_classes(target, truth)
    return Examples(
        encoder,
        target,
        table_rows=table.rows,
        source_rows=kept,
        truth=truth,
        row_weights=weights,
        class_weights=None,
        numbers=torch.from_numpy(encoded.numbers[selection]),
        codes=torch.from_numpy(encoded.codes[selection]),
        targets=targets.float() if targets.is_floating_point() else targets,
        weights=_with_mean_of_1(weights),
        warnings=warnings,
    )


def _with_mean_of_1(weights: Floats) -> Tensor:
    return torch.from_numpy(weights / weights.mean()).float()


def _row_weights(name: str | None, table: Table, labelled: NDArray[np.bool_]) -> Floats:
    if name is None:
        return np.ones(table.rows)
    weights: Floats = table.numbers([name])[0]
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
