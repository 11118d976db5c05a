"""Splits the examples into folds."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tabkiln.errors import InvalidInputError, quoted
from tabkiln.model.target import Classes
from tabkiln.model.validation import NO_HOME
from tabkiln.specs import CrossValidation
from tabkiln.tables.columns import Column
from tabkiln.tables.table import Floats, Table
from tabkiln.training.examples import Examples, Rows

_FOLDS = 5
_UNLIKELY = 0.1
_SMALL_TABLE_ROWS = {"default": 200, "best": 50_000}
_SMALL_TABLE_FOLDS = 10  # each fold then gives up fewer of the few rows


@dataclass(frozen=True, eq=False)
class Fold:
    number: int
    train: Rows
    validation: Rows
    # Folds that are stacked take the same steps, so a shorter one repeats a few rows each epoch.
    epoch_rows: int
    validation_rows: int  # likewise


def split(
    cv: CrossValidation,
    seed: int,
    examples: Examples,
    table: Table,
    columns: Mapping[str, Column],
    effort: str = "default",
) -> tuple[Fold, ...]:
    if cv.time_column is not None:
        times = _ranks(columns[cv.time_column], examples, table)
        return _forward_in_time(times, cv.folds or _FOLDS, cv.time_column)
    if cv.group_column is not None:
        groups = _ranks(columns[cv.group_column], examples, table)
    else:
        groups = copies(examples.numbers.numpy(), examples.codes.numpy(), examples.truth)
    group_count = int(groups.max()) + 1
    small = _SMALL_TABLE_ROWS[effort]
    usual = _SMALL_TABLE_FOLDS if len(examples) < small else _FOLDS
    count = cv.folds or max(2, min(usual, group_count))
    if count > group_count:
        raise InvalidInputError(
            f"There are {group_count} rows or groups, too few for {count} folds."
        )
    classes = examples.truth if isinstance(examples.target, Classes) else np.zeros(len(examples))
    homes = deal(groups, classes.astype(np.int64), count, np.random.default_rng(seed))
    return by_home(homes)


def by_home(homes: Rows, forward: bool = False) -> tuple[Fold, ...]:
    """Each fold holds out the rows whose home it is. With `forward`, it trains on earlier homes."""
    trains = [np.flatnonzero(homes < k if forward else homes != k) for k in range(homes.max() + 1)]
    held_out = [np.flatnonzero(homes == k) for k in range(len(trains))]
    longest = max(map(len, trains)), max(map(len, held_out))
    return tuple(
        Fold(k, train, validation, *((len(train), len(validation)) if forward else longest))
        for k, (train, validation) in enumerate(zip(trains, held_out, strict=True))
    )


def all_rows(examples: Examples, number: int) -> Fold:
    rows = np.arange(len(examples))
    return Fold(number, rows, rows[:0], len(rows), 0)


def deal(groups: Rows, classes: Rows, count: int, random: np.random.Generator) -> Rows:
    """Each row's fold. Class by class, the largest group left goes to the emptiest fold.

    For groups of one row this is stratified K-fold. scikit-learn's splitter for both at once takes
    minutes on a million groups, and refuses a table whose classes are all smaller than `count`.
    """
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    order = np.lexsort((random.random(len(sizes)), -sizes, classes[first_rows]))
    loads = [(0, fold) for fold in range(count)]
    homes = np.empty(len(sizes), np.int64)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, homes[group] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    return homes[groups]


def copies(
    numbers: NDArray[Any], codes: NDArray[Any], truth: Floats | None = None, least: int = 50
) -> Rows:
    """Puts copies of a row in one group, or the network would be tested on what it has seen.

    Where the inputs can take so few values that rows repeat by chance, new rows will repeat them
    too, and holding all of one pattern back would be the wrong test.
    """
    columns = [*numbers.T, *codes.T]
    hashes = (
        pl.Series(np.zeros(len(codes)) if truth is None else truth).hash().to_numpy(writable=True)
    )
    chance = float(len(codes))  # how many rows would match a given row by chance
    for column in map(pl.Series, columns):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + column.hash().to_numpy()
        if chance > _UNLIKELY:
            chance *= float(np.square(column.unique_counts().to_numpy() / len(column)).sum())
    _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if chance > _UNLIKELY or len(first_rows) < least:
        return np.arange(len(codes))
    return np.unique(first_rows[groups], return_inverse=True)[1]  # numbered as they first appear


def _ranks(column: Column, examples: Examples, table: Table) -> Rows:
    """The column's values as 0, 1, 2… in their own order."""
    cells = column.read(table.cells([column.name])).gather(examples.source_rows)
    if cells.null_count():
        row = examples.source_rows[cells.is_null().arg_true()[0]] + 1
        raise InvalidInputError(f"Row {row} has no {quoted(column.name)}, which decides its fold.")
    return cells.rank("dense").to_numpy().astype(np.int64) - 1


def _forward_in_time(times: Rows, count: int, name: str) -> tuple[Fold, ...]:
    """Cuts the rows into `count + 1` periods, never between rows of the same time."""
    last = int(times.max())
    if last < count:
        raise InvalidInputError(
            f"{quoted(name)} has {last + 1} different times, too few for {count} folds."
        )
    cuts = np.sort(times)[len(times) * np.arange(1, count + 1) // (count + 1)]
    # Many rows at one time would make cuts coincide, so push them apart.
    steps = np.arange(1, count + 1)
    cuts = np.maximum.accumulate((cuts - steps).clip(0, last - count)) + steps
    return by_home(np.searchsorted(cuts, times, side="right") + NO_HOME, forward=True)
