"""A table of any length through a model, a slice at a time, and the answers as a table."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from tabkiln.errors import BadRowError
from tabkiln.model.model import Model, Prediction
from tabkiln.model.network import CHUNK_ROWS
from tabkiln.model.target import Classes, Target
from tabkiln.online.model import OnlineModel
from tabkiln.specs import Label, label_text
from tabkiln.tables.encoding import Encoded, Remarks
from tabkiln.tables.table import Floats, Table

Served = Model | OnlineModel

_HELPERS = ThreadPoolExecutor(2, "answers")
_AHEAD = 8  # parts that may wait for a helper, in front of another request's


def encoded_slices(
    model: Served, table: Table, remarks: Remarks
) -> Iterator[tuple[Table, Encoded]]:
    """What is worth a warning is added to `remarks`."""
    start = 0
    for part in table.aligned(model.encoder.names).slices():
        try:
            encoded = model.encode(model.encoder.adopt(part))
        except BadRowError as error:
            raise error.after(start) from None
        remarks.add(encoded)
        yield part, encoded
        start += part.rows


def blend(
    model: Served, table: Table, pause: Callable[[], None] = lambda: None
) -> tuple[Floats, list[str]]:
    """The answers, in the form of `Model.blend`, and the warnings.

    The networks hold no GIL, so other threads run them on each part while the next is encoded.
    """
    if table.rows <= CHUNK_ROWS:
        encoded = model.encode(model.encoder.adopt(table))
        return model.answer(encoded), encoded.warnings
    remarks, parts = Remarks(), list[Future[Floats]]()
    for _, encoded in encoded_slices(model, table, remarks):
        for part in encoded.split(CHUNK_ROWS):
            parts.append(_HELPERS.submit(model.answer, part))
            if len(parts) > _AHEAD:
                parts[-_AHEAD].result()
                pause()
    return np.concatenate([part.result() for part in parts]), remarks.warnings


def as_columns(
    target: Target, prediction: Prediction, probabilities: bool = True
) -> list[pl.Series]:
    columns = [label_column(target, prediction.values)]
    if isinstance(target, Classes) and prediction.probabilities is not None and probabilities:
        names = [f"probability_{label_text(label)}" for label in target.labels]
        columns += map(pl.Series, names, prediction.probabilities.T)
    if prediction.intervals is not None:
        columns += map(
            pl.Series, [f"{target.name}_lower", f"{target.name}_upper"], prediction.intervals.T
        )
    return columns


def as_frame(before: Sequence[pl.Series], columns: Sequence[pl.Series]) -> pl.DataFrame:
    """A name that is taken gets `_` after it. The prediction's own columns have first choice."""
    named: dict[str, pl.Series] = {}
    for column in [*columns, *before]:
        name = column.name
        while name in named:
            name += "_"
        named[name] = column.alias(name)
    every = [*named.values()]
    return pl.DataFrame(every[len(columns) :] + every[: len(columns)])


def label_column(target: Target, values: list[Label]) -> pl.Series:
    if (kind := target.value_type) is str:
        return pl.Series(target.name, [*map(label_text, values)], pl.String)
    return pl.Series(
        target.name, values, {bool: pl.Boolean, int: pl.Int64, float: pl.Float64}[kind]
    )
