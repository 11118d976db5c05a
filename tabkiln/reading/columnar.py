"""Parquet and Arrow, whose columns have types of their own."""

from typing import Literal

import polars as pl

from tabkiln.errors import InvalidInputError, TooLargeError, quoted
from tabkiln.reading.options import Limits, Reading
from tabkiln.reading.source import Cells, Source

Kind = Literal["parquet", "arrow file", "arrow stream"]
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def read(source: Source, kind: Kind, limits: Limits) -> Cells:
    if kind == "parquet":
        frame = pl.scan_parquet(source.content, glob=False)
    elif kind == "arrow file":
        frame = pl.scan_ipc(source.content, glob=False)
    else:
        frame = pl.read_ipc_stream(source.content).lazy()
    schema = frame.collect_schema()
    # A few bytes can stand for any number of rows, or of copies of a long text.
    limits.check(frame.select(pl.len()).collect().item(), len(schema))
    if long := [i for i, dtype in enumerate(schema.dtypes()) if dtype in (*_TEXT, pl.Binary)]:
        sizes = pl.nth(long).cast(pl.String).str.len_bytes().cast(pl.Int64).sum()
        if sum(frame.select(sizes).collect(engine="streaming").row(0)) > limits.bytes:
            raise TooLargeError(f"The file inflates past the limit of {limits.bytes:,} bytes.")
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
