"""Predictions that wait for their labels."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from tabkiln.storage.database import Now, in_runs
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import remembered

_ID = re.compile(r"[0-9a-f]{32}")


class Remembered(NamedTuple):
    version: int
    note: bytes | None  # None once it has its label
    label: str | None


def add(
    connection: Connection, key: VersionKey, notes: Sequence[bytes], seconds: float
) -> list[str]:
    ids = [uuid4().hex for _ in notes]
    statement = insert(remembered).values(**key._asdict(), expires_at=Now() + seconds)
    connection.execute(statement, [{"id": i, "note": n} for i, n in zip(ids, notes, strict=True)])
    return ids


def find(connection: Connection, name: str, ids: Sequence[str]) -> dict[str, Remembered]:
    query = select(remembered.c.id, *remembered.c[Remembered._fields])
    query = query.where(remembered.c.name == name, remembered.c.expires_at > Now())
    runs = in_runs([*filter(_ID.fullmatch, ids)])
    rows = (
        row for run in runs for row in connection.execute(query.where(remembered.c.id.in_(run)))
    )
    return {row.id: Remembered(*row[1:]) for row in rows}


def settle(connection: Connection, labels: Mapping[str, str]) -> None:
    """Drop the rows, and keep only what tells a repeated label from a new one."""
    if labels:
        statement = update(remembered).where(remembered.c.id == bindparam("key")).values(note=None)
        connection.execute(statement, [{"key": key, "label": text} for key, text in labels.items()])


def forget_expired(connection: Connection) -> None:
    connection.execute(delete(remembered).where(remembered.c.expires_at < Now()))
