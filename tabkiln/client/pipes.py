"""NDJSON or CSV in UTF-8, with each line passed on as it arrives."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, starmap
from typing import Any

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.reading import numerals
from tabkiln.reading.delimited import likeliest_separator

_LONGEST_READ = 2 << 20  # past the server's limit on a line, so that it is refused and not split
_WITH_MARK = re.compile(r"[+-]?[0-9]+[.,][0-9]+")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PLAIN_ONLY = (
    "A pipe takes NDJSON, or CSV in UTF-8 with its header first and decimal points. "
    "Give any other file by its name."
)

Rows = Iterator[tuple[int, dict[str, Any]]]  # each with the number of its line


def rows(pipe: io.IOBase) -> Iterator[tuple[int, bytes | dict[str, Any]]]:
    """Each with the number of its line. NDJSON is left as it is."""
    lines = (
        _unbuffered(pipe)
        if isinstance(pipe, io.RawIOBase)
        else iter(partial(pipe.readline, _LONGEST_READ), b"")
    )
    numbered = enumerate(lines, start=1)
    for place, line in numbered:
        if not (first := line.removeprefix(b"\xef\xbb\xbf")).strip():
            continue
        every = chain([(place, first)], numbered)
        if first.lstrip().startswith(b"{"):
            yield from ((n, text.rstrip(b"\n") + b"\n") for n, text in every if text.strip())
            return
        head = _decoded(*next(every))
        texts, separator = chain([head], starmap(_decoded, every)), likeliest_separator([head])
        found = _delimited(texts, separator, place)
        yield from _with_points(found) if separator == ";" else found


def _unbuffered(pipe: io.RawIOBase) -> Iterator[bytes]:
    rest = b""
    while piece := pipe.read(1 << 16):
        *whole, rest = (rest + piece).split(b"\n")
        yield from (line + b"\n" for line in whole)
        if len(rest) > _LONGEST_READ:
            break
    yield rest


def _decoded(place: int, line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise InvalidInputError(f"Line {place} is not UTF-8. {_PLAIN_ONLY}") from None


def _delimited(texts: Iterator[str], separator: str, start: int) -> Rows:
    reader = csv.reader(texts, delimiter=separator, strict=True)
    place = start
    try:
        names = [name.strip() for name in next(reader)]
        if sum(map(bool, names)) < 2:  # there must be an input and a target
            raise InvalidInputError(f"Line {place} looks like a title. {_PLAIN_ONLY}")
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise InvalidInputError(f"The header repeats the column names {listed(repeated)}.")
        blank, place = dict.fromkeys(names), start + reader.line_num
        for cells in reader:
            if any(cells[len(names) :]):
                raise InvalidInputError(
                    f"Line {place} has {len(cells)} cells, but the header has {len(names)}."
                )
            if "".join(cells).strip():
                yield place, blank | dict(zip(names, cells, strict=False))
            place = start + reader.line_num
    except csv.Error as error:
        raise InvalidInputError(f"Line {place} is not valid CSV: {error}.") from None


def _with_points(found: Rows) -> Rows:
    """Between semicolons 1.234 may be a thousand or so, until some number has shown the mark."""
    for place, row in found:
        marked = {
            name: x.strip() for name, x in row.items() if x and _WITH_MARK.fullmatch(x.strip())
        }
        clear = [x for x in marked.values() if not _THOUSANDS.fullmatch(x)]
        if any("," in x for x in clear):
            raise InvalidInputError(f"Line {place} has decimal commas. {_PLAIN_ONLY}")
        if marked and not clear:
            name, text = next(iter(marked.items()))
            raise InvalidInputError(f"Line {place}: column {quoted(name)} {numerals.doubt(text)}")
        yield place, row
        if clear:
            yield from found
