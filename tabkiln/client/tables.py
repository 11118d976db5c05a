"""Whatever a user may give as a table, as the body of a request."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import polars as pl

from tabkiln.client.frames import PandasFrame, from_pandas, is_pandas
from tabkiln.client.options import FileOptions
from tabkiln.client.values import as_json
from tabkiln.errors import InvalidInputError

_LARGE_BYTES = 4 << 20

Row: TypeAlias = Mapping[Any, Any]


class File:
    """A file by its path or as bytes, with overrides for what would be guessed about it."""

    def __init__(
        self, source: str | os.PathLike[str] | bytes, /, **options: Unpack[FileOptions]
    ) -> None:
        self.content = source if isinstance(source, bytes) else Path(source).expanduser()
        self.name = None if isinstance(source, bytes) else Path(source).name
        self.options = options
        if isinstance(self.content, Path) and not self.content.is_file():
            self.content = self.content.read_bytes()  # a pipe, which a retry could not read again

    @property
    def size(self) -> int:
        content = self.content
        return len(content) if isinstance(content, bytes) else content.stat().st_size

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()


Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
Source: TypeAlias = File | str | os.PathLike[str] | bytes
NotPandas: TypeAlias = Frame | Source | Row | Sequence[Row]
Table: TypeAlias = NotPandas | PandasFrame


def as_frame(table: object) -> pl.DataFrame | None:
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    return from_pandas(table) if is_pandas(table) else None


def as_rows(table: object) -> Sequence[Any] | None:
    if isinstance(table, Mapping):
        return [table]
    return table if isinstance(table, list | tuple) else None


def as_file(table: object) -> File:
    """A frame goes as Arrow, which keeps its types and takes no time to write."""
    if isinstance(table, File):
        return table
    if isinstance(table, str | os.PathLike | bytes):
        return File(table)
    if (rows := as_rows(table)) is not None:
        return File(as_json({"rows": rows}))
    if (frame := as_frame(table)) is None:
        raise InvalidInputError(
            "A table is a pandas or polars frame, a path, a file's bytes or a list of rows, "
            f"and not {type(table).__name__}."
        )
    buffer = io.BytesIO()
    if frame.estimated_size() < _LARGE_BYTES:
        frame.write_ipc_stream(buffer)
    else:  # in the form that the server can read a part at a time
        frame.write_ipc(buffer, compression="lz4")
    return File(buffer.getvalue())
