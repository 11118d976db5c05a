"""Excel workbooks."""

import json
import subprocess
import sys
import zipfile
from collections.abc import Collection

import polars as pl

from tabkiln.errors import InvalidInputError, TooLargeError
from tabkiln.reading import layout
from tabkiln.reading.options import Reading, ReadOptions
from tabkiln.reading.source import Cells, Source

_MOST_BYTES = 1 << 30  # of XML, since a workbook is read whole


def read(source: Source, options: ReadOptions, expected: Collection[str], most_bytes: int) -> Cells:
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            most = min(most_bytes, _MOST_BYTES)
            if sum(entry.file_size for entry in archive.infolist()) > most:
                raise TooLargeError(f"The workbook inflates past the limit of {most:,} bytes.")
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InvalidInputError(
            "The file starts like a workbook, but is damaged or cut short."
        ) from None
    frame, name, warnings = _sheet(source, options.sheet)
    head = (
        frame.head(60 + max(options.header_row or 0, options.first_row or 0)).fill_null("").rows()
    )
    rows = [
        layout.Row(n, [cell.strip() for cell in cells]) for n, cells in enumerate(head, start=1)
    ]
    found = layout.find(rows, options, expected)
    header = [cell or None for cell in (found.header.cells if found.header else [""] * frame.width)]
    number = found.header.number if found.header else 0
    reading = Reading(format="xlsx", sheet=name, header_row=number)
    return Cells(
        frame.lazy().slice(found.first_row - 1), header, reading, set(), warnings + found.warnings
    )


def _sheet(source: Source, asked: str | None) -> tuple[pl.DataFrame, str, list[str]]:
    with source.open() as file:
        given = json.dumps(asked).encode() + b"\n" + file.read()
    command = [sys.executable, "-P", "-m", "tabkiln.reading.sheet"]
    ended = subprocess.run(command, input=given, capture_output=True, check=False)
    if ended.returncode:
        raise TooLargeError("The workbook is damaged, or needs over 3 GB to read. Save it as CSV.")
    line, _, cells = ended.stdout.partition(b"\n")
    if "error" in (told := json.loads(line)):
        raise InvalidInputError(told["error"])
    return pl.read_ipc_stream(cells), told["sheet"], told["warnings"]
