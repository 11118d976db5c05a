"""A file's bytes: on disk for an upload of any size, or in memory for a request's body."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import polars as pl

from tabkiln.errors import TooLargeError
from tabkiln.reading.options import Reading
from tabkiln.tables.table import FrameTable


@dataclass(frozen=True)
class Source:
    """Whatever is made from a file on disk goes in its folder, which is scratch space."""

    content: Path | bytes

    def open(self) -> BinaryIO:
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def rewritten(self, chunks: Iterable[bytes], most: int) -> "Source":
        path = self._sibling()
        with path.open("wb") if path else io.BytesIO() as file:
            for chunk in chunks:
                if file.tell() + len(chunk) > most:
                    raise TooLargeError(f"The file inflates past the limit of {most:,} bytes.")
                file.write(chunk)
            return Source(file.getvalue() if isinstance(file, io.BytesIO) else Path(file.name))

    def keep(self, frame: pl.LazyFrame) -> FrameTable:
        if (path := self._sibling()) is None:
            return FrameTable(frame.collect())
        frame.sink_parquet(path, compression="lz4", statistics={"null_count": True})
        return FrameTable.stored_at(path)

    def _sibling(self) -> Path | None:
        return self.content.with_name(uuid4().hex) if isinstance(self.content, Path) else None


@dataclass
class Cells:
    """What the reader of one format found, which has yet to be run through."""

    frame: pl.LazyFrame  # of text
    header: list[str | None]
    reading: Reading
    # Columns that the file itself declares to be text, by place: a label "7" there is not 7.
    declared_text: set[int] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    find_fault: Callable[[], str] | None = None  # says why running through it failed
