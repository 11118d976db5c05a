"""Parquet and Arrow, whose columns have types of their own."""

from typing import Literal

import polars as pl

from tabkiln.errors import InvalidInputError, quoted
from tabkiln.reading.options import Reading
from tabkiln.reading.source import Cells, Source

Kind = Literal["parquet", "arrow file", "arrow stream"]
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def read(source: Source, kind: Kind) -> Cells:
    if kind == "parquet":
        frame = pl.scan_parquet(source.content, glob=False)
    elif kind == "arrow file":
        frame = pl.scan_ipc(source.content, glob=False)
    else:
        frame = pl.read_ipc_stream(source.content).lazy()
    schema = frame.collect_schema()
    texts = [
        _as_text(place, *column).alias(str(place)) for place, column in enumerate(schema.items())
    ]
    declared = {place for place, dtype in enumerate(schema.dtypes()) if dtype in _TEXT}
    reading = Reading(format="parquet" if kind == "parquet" else "arrow")
    return Cells(frame.select(texts), [*schema.names()], reading, declared)


def _as_text(place: int, name: str, dtype: pl.DataType) -> pl.Expr:
    cells = pl.nth(place)
    if dtype.is_nested():
        raise InvalidInputError(f"Column {quoted(name)} holds {dtype}, not one value a cell.")
    if dtype.is_float():
        cells = cells.fill_nan(None)
    elif dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    return cells.cast(pl.String)
