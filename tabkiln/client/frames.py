"""pandas to polars and back, a column at a time, since polars' own way needs pyarrow."""

import json
import sys
from collections import Counter
from contextlib import suppress
from typing import Any, Protocol, TypeGuard, TypeVar

import polars as pl

from tabkiln.client.values import plain
from tabkiln.errors import InvalidInputError, listed

_NATIVE: list[tuple[set[type], type[pl.DataType]]] = [
    ({str}, pl.String),
    ({bool}, pl.Boolean),
    ({int}, pl.Int64),
    ({int, float}, pl.Float64),
]


class PandasFrame(Protocol):
    """Stands for `pandas.DataFrame`, because pandas need not be installed."""

    @property
    def iloc(self) -> Any: ...

    @property
    def columns(self) -> Any: ...

    @property
    def index(self) -> Any: ...


Pandas = TypeVar("Pandas", bound=PandasFrame)


def is_pandas(table: object) -> TypeGuard[PandasFrame]:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def from_pandas(frame: Any) -> pl.DataFrame:
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(f"The frame repeats the column names {listed(repeated)}.")
    return pl.DataFrame({str(name): _series(column) for name, column in frame.items()})


def to_pandas(frame: pl.DataFrame, index: Any) -> Any:
    columns = {column.name: column.to_numpy(writable=True) for column in frame}
    return sys.modules["pandas"].DataFrame(columns, index=index, copy=False)


def _series(column: Any) -> pl.Series:
    dtype = column.dtype
    if dtype.name == "category":
        codes = pl.Series(column.array.codes)
        return _series(dtype.categories).gather(codes.set(codes < 0, None))
    if dtype.kind in "mM":  # a time with a zone comes out in UTC
        return pl.Series(column.to_numpy(f"{dtype.kind}8[us]"))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # a nullable type
        filled = pl.Series(column.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)))
        return filled.set(pl.Series(column.array.isna()), None)
    if dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return from_objects(column.to_numpy(object, na_value=None).tolist())


def from_objects(values: list[Any]) -> pl.Series:
    """One type for a column of Python objects: text, if they have no other in common."""
    if not (kinds := {*map(type, values)} - {type(None)}) <= {str, bool, int, float}:
        values = [*map(plain, values)]
        kinds = {*map(type, values)} - {type(None)}
    if dtype := next((dtype for native, dtype in _NATIVE if kinds <= native), None):
        with suppress(TypeError, OverflowError):  # of an integer past 64 bits
            return pl.Series(values, dtype=dtype)
    texts = [json.dumps(x) if type(x) is bool else None if x is None else str(x) for x in values]
    return pl.Series(texts, dtype=pl.String)
