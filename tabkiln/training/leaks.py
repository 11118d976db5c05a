"""Finds inputs that give the target away, and so would not be known when predicting."""

import numpy as np
import polars as pl

from tabkiln.errors import quoted
from tabkiln.model.target import Classes
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Examples

_SAMPLE_ROWS = 20_000


def leak_warnings(examples: Examples) -> list[str]:
    sample = slice(None, None, len(examples) // _SAMPLE_ROWS + 1)
    truth, encoder = examples.truth[sample], examples.encoder
    if len(truth) < 20:
        return []
    numbers = zip(encoder.measures, examples.numbers.numpy()[sample].T, strict=False)
    codes = zip(encoder.categories, examples.codes.numpy()[sample].T, strict=True)
    is_copy = _decides if isinstance(examples.target, Classes) else _ranks_alike
    names = [measure.column for measure, column in numbers if is_copy(column, truth)]
    names += [category.name for category, column in codes if _decides(column, truth)]
    return [
        f"Column {quoted(name)} gives the target away, like a copy of it. If it will not be known "
        "when predicting, put it in `ignore`."
        for name in dict.fromkeys(names)
    ]


def _decides(column: Floats, truth: Floats) -> bool:
    """Whether the column has about as few values as the target, each going with one target."""
    values = len(np.unique(column))
    if values > min(len(truth) / 5, 2 * len(np.unique(truth))):
        return False
    counts = pl.DataFrame({"x": column, "y": truth}).group_by("x", "y").len()
    agreeing = counts.group_by("x").agg(pl.col("len").max())["len"].sum()
    # Against what always guessing the commonest target would leave, for a rare class's sake.
    uncommon = len(truth) - np.unique(truth, return_counts=True)[1].max()
    return bool(len(truth) - agreeing < 0.01 * uncommon)


def _ranks_alike(column: Floats, truth: Floats) -> bool:
    present = ~np.isnan(column)
    if present.mean() < 0.5:
        return False
    pair = pl.DataFrame({"x": column[present], "y": truth[present]})
    return bool(abs(pair.select(pl.corr("x", "y", method="spearman")).item()) > 0.9999)
