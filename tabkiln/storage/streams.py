"""How many rows of each named stream a model has learned, whichever version learned them."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, select

from tabkiln.storage.database import upsert
from tabkiln.storage.schema import streams


class Position(NamedTuple):
    rows: int = 0
    digest: int | None = None  # of those rows, where a repeat must match them


def position(connection: Connection, name: str, stream: str) -> Position:
    query = select(*streams.c[Position._fields]).where(
        streams.c.name == name, streams.c.id == stream
    )
    return Position(*connection.execute(query).first() or ())


def advance(connection: Connection, name: str, positions: Mapping[str, Position]) -> None:
    for stream, reached in positions.items():
        connection.execute(
            upsert(connection.dialect, streams)
            .values(name=name, id=stream, **reached._asdict())
            .on_conflict_do_update(index_elements=["name", "id"], set_=reached._asdict())
        )
