"""Writes a command's table."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tabkiln.cli.printing import remark, text

if TYPE_CHECKING:
    import polars as pl


_UNWRITTEN = (".xlsx", ".xls", ".ods", ".tsv", ".arrow", ".feather", ".gz", ".zip")


def check(output: Path | None, source: Path | None = None) -> None:
    """Before the work, which may not be safe to do twice."""
    if output is None:
        return
    if output.suffix.lower() in _UNWRITTEN:
        fault = f"{output.suffix} is not written. Use .csv, .parquet, .ndjson or .json."
    elif not output.parent.is_dir():
        fault = f"There is no folder {output.parent}."
    elif source and source.is_file() and output.exists() and output.samefile(source):
        fault = "It would replace the table that is being read."
    else:
        return
    raise typer.BadParameter(text(fault), param_hint="--output")


def write(frame: "pl.DataFrame", output: Path | None, as_json: bool) -> None:
    """In the format that the file's name ends in, or else to standard output."""
    from tabkiln.tables.writing import csv_chunks

    if output is None or output == Path("-"):
        if as_json:
            print(frame.write_json())
        elif sys.stdout.isatty():
            lines = b"".join(csv_chunks(frame)).decode().removesuffix("\n").split("\n")
            print(*map(text, lines), sep="\n")
        else:
            sys.stdout.buffer.writelines(csv_chunks(frame))
        return
    with output.open("wb") as file:
        match output.suffix.lower():
            case ".parquet":
                frame.write_parquet(file)
            case ".ndjson" | ".jsonl":
                frame.write_ndjson(file)
            case ".json":
                frame.write_json(file)
            case _:
                file.writelines(csv_chunks(frame))
    if as_json:
        print(json.dumps({"output": str(output), "rows": frame.height, "columns": frame.columns}))
    else:
        remark(f"Wrote {frame.height:,} rows to {output}.")
