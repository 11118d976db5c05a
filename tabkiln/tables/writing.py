"""Tables on their way out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

_FORMULA = r"^[=+\-@\t\r]"
_BATCH_ROWS = 50_000


def write_parts(parts: Iterable[pl.DataFrame], path: Path) -> None:
    """As one Parquet file, by way of one for each part, so that memory does not grow with them."""
    paths = []
    for number, part in enumerate(parts):
        paths.append(path.with_name(f"part{number}"))
        part.write_parquet(paths[-1], compression="uncompressed")
    pl.scan_parquet(paths, glob=False).sink_parquet(path)


def csv_chunks(frame: pl.LazyFrame | pl.DataFrame) -> Iterator[bytes]:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers never do."""
    schema = frame.collect_schema()
    names = pl.DataFrame([[name] for name in schema], orient="col")
    yield _escaped(names).write_csv(include_header=False).encode()
    batches = (
        [frame]
        if isinstance(frame, pl.DataFrame)
        else frame.collect_batches(chunk_size=_BATCH_ROWS)
    )
    for batch in batches:
        yield _escaped(batch).write_csv(include_header=False).encode()


def _escaped(frame: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    return frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
