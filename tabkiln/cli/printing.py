"""Results go to standard output and remarks to standard error. A user's text is only ever text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel

_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}


def text(value: object) -> str:
    """For people, and with nothing in it that a terminal would obey."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}" if abs(value) < 10_000 else f"{value:,.0f}"
        case int():
            return f"{value:,}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case Mapping():
            return ", ".join(f"{text(key)} {text(item)}" for key, item in value.items())
        case list():
            return ", ".join(map(text, value))
    return str(value).translate(_CONTROLS)


def say(line: str) -> None:
    print(text(line))


def remark(line: str) -> None:
    print(text(line), file=sys.stderr)


def as_json(content: "BaseModel | Sequence[BaseModel]") -> None:
    if isinstance(content, Sequence):
        print(json.dumps([item.model_dump(mode="json") for item in content]))
    else:
        print(json.dumps(content.model_dump(mode="json")))


def facts(named: Mapping[str, object]) -> None:
    """A line for each that has a value."""
    _aligned([[name, text(value)] for name, value in named.items() if value not in (None, [], {})])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _aligned([[name.upper() for name in header], *([*map(text, row)] for row in rows)])


def _aligned(rows: list[list[str]]) -> None:
    """Never cut or wrapped to fit the screen, so that an id can be copied and a line searched."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (x + " " * (width - cell_len(x)) for x, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())
