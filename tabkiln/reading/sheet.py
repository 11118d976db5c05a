"""A process that reads one sheet: a workbook on standard input, and its cells on standard output.

A sheet is held as a full grid, so one cell in its far corner asks for hundreds of gigabytes, and
the library aborts when it cannot have them. Here that costs no more than this process.
"""

import json
import os
import resource
import sys

import fastexcel
import polars as pl

from tabkiln.errors import InvalidInputError, listed, quoted

MOST_MEMORY = 3 << 30


def main() -> None:
    """The first line out is JSON. Unless it has an `error`, an Arrow stream follows."""
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    asked, content = json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer.read()
    try:
        book = fastexcel.read_excel(content)
        name, warnings = _choose(book, asked)
        frame = _text(book, name)
    except InvalidInputError as error:
        return print(json.dumps({"error": str(error)}))
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = quoted(str(error).partition("\n")[0])
        return print(json.dumps({"error": f"The workbook cannot be read: {cause}."}))
    print(json.dumps({"sheet": name, "warnings": warnings}), flush=True)
    return frame.write_ipc_stream(sys.stdout.buffer)


def _choose(book: fastexcel.ExcelReader, asked: str | None) -> tuple[str, list[str]]:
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


if __name__ == "__main__":
    main()
