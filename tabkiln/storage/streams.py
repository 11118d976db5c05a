"""How many rows of each named stream a model has learned, whichever version learned them."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from tabkiln.storage.database import Now, upsert
from tabkiln.storage.replies import KEPT_SECONDS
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
        values = reached._asdict() | {"advanced_at": Now()}
        connection.execute(
            upsert(connection.dialect, streams)
            .values(name=name, id=stream, **values)
            .on_conflict_do_update(index_elements=["name", "id"], set_=values)
        )


def forget_old(connection: Connection) -> None:
    """Only those that stand for an idempotency key. A named one may be resumed at any time."""
    is_old = streams.c.advanced_at < Now() - KEPT_SECONDS
    connection.execute(delete(streams).where(streams.c.digest.is_not(None), is_old))
