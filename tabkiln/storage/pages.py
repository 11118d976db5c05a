"""Lists that are read a page at a time."""

from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Table, select

from tabkiln.resources import Item, Page

Record = TypeVar("Record", bound=BaseModel)


def paged(items: list[Item], cursors: list[Any], limit: int) -> Page[Item]:
    """A page from up to `limit + 1` items; the extra one only shows that more follow."""
    return Page(items=items[:limit], next=str(cursors[limit - 1]) if len(items) > limit else None)


def newest_first(
    connection: Connection,
    table: Table,
    record: type[Record],
    cursor: int | None,
    limit: int,
    *conditions: ColumnElement[bool],
) -> Page[Record]:
    query = select(table).where(*conditions).order_by(table.c.serial.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(table.c.serial < cursor)
    rows = connection.execute(query).mappings().all()
    return paged([record.model_validate(row) for row in rows], [r["serial"] for r in rows], limit)
