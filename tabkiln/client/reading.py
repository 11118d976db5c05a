"""Reads a file here with the server's own reader, for the routes that take only JSON."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from tabkiln.client.errors import warn
from tabkiln.client.tables import File
from tabkiln.errors import InvalidInputError
from tabkiln.reading import files
from tabkiln.reading.options import ENCODINGS, Limits, ReadOptions
from tabkiln.reading.source import Source
from tabkiln.tables.table import FrameTable

_IN_MEMORY_BYTES = 16 << 20


@contextmanager
def cells(file: File) -> Iterator[FrameTable]:
    """They stay text, for a model's own rules to give them a meaning."""
    given = {name: str(x) if name == "sheet" else x for name, x in file.options.items()}
    try:
        options = ReadOptions.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidInputError(f"{fault['loc'][0]}: {fault['msg']}.") from None
    encodings = os.environ.get("TABKILN_ENCODINGS") or ENCODINGS
    limits = Limits(encodings=tuple(encodings.replace(",", " ").split()))
    with _source(file) as source:
        read = files.read(source, options, limits)
        warn(read.warnings)
        yield read.table


@contextmanager
def _source(file: File) -> Iterator[Source]:
    if isinstance(file.content, bytes) or file.size <= _IN_MEMORY_BYTES:
        yield Source(file.read())
        return
    with TemporaryDirectory() as folder:  # the reader takes a file's folder for scratch space
        (link := Path(folder, "table")).symlink_to(file.content.resolve())
        yield Source(link)
