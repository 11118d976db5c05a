"""Picks the way that labelled rows are sent to a model."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO, TypeAlias

from tabkiln.client import lines, streaming
from tabkiln.client.connection import Connection
from tabkiln.client.lines import Lines, Retype
from tabkiln.client.tables import File, Row, Table
from tabkiln.errors import InvalidInputError
from tabkiln.resources import Receipt, Version

Labelled: TypeAlias = Table | Iterable[Row] | BinaryIO

_FEW_ROWS = 32  # which the server scores together, whether they come as a batch or in a stream


def update(
    connection: Connection,
    route: str,
    rows: Labelled,
    atomic: bool,
    query: dict[str, Any],
    retype: Retype | None,
) -> Receipt:
    if query["offset"] and query["stream"] is None:
        raise InvalidInputError("offset is a place in a stream, so it needs `stream` too.")
    with lines.of(rows, retype) as found:
        if atomic:
            return _batch(connection, route, found, query)
        if found.total and found.total <= _FEW_ROWS:  # for which a batch is the quicker
            found = replace(found, numbered=[*found.numbered])
            with suppress(InvalidInputError):  # a stream will learn the rows before the bad one
                return _batch(connection, route, found, query)
        return streaming.stream(connection, route, found, query)


def typed_like(model: Version) -> Retype | None:
    """So that a file's 7 becomes the new class 7, and not "7", beside classes that are numbers."""
    if not model.classes or str in map(type, model.classes):
        return None
    target = model.target.casefold()

    def retype(row: dict[str, Any]) -> dict[str, Any]:
        for name in row:
            if name.casefold() == target and row[name]:
                with suppress(ValueError):
                    row[name] = json.loads(row[name].lower())
        return row

    return retype


def _batch(connection: Connection, route: str, found: Lines, query: dict[str, Any]) -> Receipt:
    file = File(b'{"rows":[%b]}' % b",".join(line for _, line in found.numbered))
    given = {name: value for name, value in query.items() if value}
    return connection.call(Receipt, "POST", route, file=file, query=given)
