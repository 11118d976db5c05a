"""The arguments and options that several commands take."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from tabkiln.client import File

STDIN = Path("-")

Table = Annotated[
    Path, Argument(metavar="FILE", help="CSV, Excel, Parquet, Arrow or JSON; - for standard input.")
]
Reference = Annotated[
    str, Argument(metavar="MODEL", help="NAME, NAME@3, NAME@latest or NAME@ALIAS.")
]
Json = Annotated[bool, Option("--json", help="Print the whole result as JSON.")]
Limit = Annotated[int, Option(min=1, help="The most to list.")]
Promote = Annotated[bool, Option("--promote", help="Make the new version the one that is served.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", dir_okay=False, help="CSV, or .parquet or .ndjson."),
]
Reading = Annotated[
    list[str] | None,
    Option("--read", metavar="NAME=VALUE", help="Override a guess about the file: sheet=2."),
]
Fields = Annotated[
    list[str] | None,
    Option("--set", metavar="FIELD=VALUE", help="Any other field of the spec. May be repeated."),
]


def file(source: Path | bytes, reading: list[str] | None) -> "File":
    from tabkiln.client import File

    options: Any = {}
    for name, value in pairs(reading, "--read"):
        options[name] = [*options.get(name, ()), value] if name == "missing" else value
    return File(sys.stdin.buffer.read() if source == STDIN else source, **options)


@contextmanager
def file_or_pipe(path: Path, reading: list[str] | None) -> Iterator["File | BinaryIO"]:
    """A pipe is to be read as it flows, unless overrides call for the reader of whole files."""
    with io.FileIO(sys.stdin.fileno() if path == STDIN else path, closefd=path != STDIN) as opened:
        if opened.seekable():
            yield file(path, reading)
        else:
            yield file(opened.read(), reading) if reading else opened


def spec(fields: list[str] | None, **flags: object) -> dict[str, Any]:
    """The flags that were given, and each `--set a.b=VALUE`, where VALUE is JSON or else text."""
    found: dict[str, Any] = {name: x for name, x in flags.items() if x not in (None, [])}
    for name, value in pairs(fields, "--set"):
        *parents, last = name.split(".")
        within = found
        for parent in parents:
            if not isinstance(within := within.setdefault(parent, {}), dict):
                raise typer.BadParameter(f"{parent} has no fields.", param_hint="--set")
        within[last] = loosely(value)
    if taken := found.keys() & {"kind", "dataset", "model", "target", "table", "log", "self"}:
        raise typer.BadParameter(f"{min(taken)} is not for setting.", param_hint="--set")
    return found


def loosely(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value


def pairs(settings: list[str] | None, option: str) -> Iterator[tuple[str, str]]:
    for setting in settings or ():
        name, sign, value = setting.partition("=")
        if not sign:
            raise typer.BadParameter(f"{setting!r} is not like NAME=VALUE.", param_hint=option)
        yield name, value
