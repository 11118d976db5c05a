"""Excel workbooks."""

import zipfile
from collections.abc import Collection

import fastexcel
import polars as pl

from tabkiln.errors import InvalidInputError, TooLargeError, listed, quoted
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
        with source.open() as file:
            book = fastexcel.read_excel(file.read())
        name, warnings = _sheet(book, options.sheet)
        frame = _text(book, name)
    except (zipfile.BadZipFile, NotImplementedError, fastexcel.FastExcelError) as error:
        cause = quoted(str(error).partition("\n")[0])
        raise InvalidInputError(
            f"The file is a zip, but not a workbook that can be read: {cause}."
        ) from error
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


def _sheet(book: fastexcel.ExcelReader, asked: str | None) -> tuple[str, list[str]]:
    names = book.sheet_names
    if asked is not None:
        known = {str(number): name for number, name in enumerate(names, 1)} | {n: n for n in names}
        if asked not in known:
            raise InvalidInputError(f"sheet: there is no {quoted(asked)} among {listed(names)}.")
        return known[asked], []
    heights = {
        name: book.load_sheet(name, header_row=None, n_rows=1).total_height for name in names
    }
    if not (filled := [name for name in names if heights[name]]):
        raise InvalidInputError("The workbook is empty.")
    longest = max(filled, key=heights.__getitem__)  # a cover or notes may come first
    others = listed(name for name in filled if name != longest)
    warning = f"Read the sheet {quoted(longest)}. Set `sheet` to read another: {others}."
    return longest, [warning] if others else []


def _text(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    texts, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
        for kind in ("string", "float")
    )
    # As text, the library rounds a number to nine decimals.
    return pl.DataFrame(
        text.zip_with(
            (text.cast(pl.Float64, strict=False) == number).fill_null(True), number.cast(pl.String)
        )
        for text, number in zip(texts, numbers, strict=True)
    )
