"""Where a reference such as `name@3` leads."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    bindparam,
    false,
    select,
)

from tabkiln.errors import NotFoundError, quoted
from tabkiln.storage.glance import Glance
from tabkiln.storage.schema import (
    aliases,
    heads,
    models,
)

PRODUCTION = "production"
LATEST = "latest"
_NUMBER = re.compile(r"[0-9]{1,9}")
# Built once, because building a query takes longer than running it.
_HEADS = select(heads.c.version, heads.c.step, heads.c.snapshot).where(
    heads.c.name == bindparam("name")
)
_NEWEST = _HEADS.add_columns(false()).order_by(heads.c.version.desc()).limit(1)
_NUMBERED = _HEADS.add_columns(false()).where(heads.c.version == bindparam("selector"))
_ALIASED = _HEADS.add_columns(aliases.c.frozen).where(
    aliases.c.name == heads.c.name,
    aliases.c.version == heads.c.version,
    aliases.c.alias == bindparam("selector"),
)


class VersionKey(NamedTuple):
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    def of(self, table: Table) -> ColumnElement[bool]:
        return (table.c.name == self.name) & (table.c.version == self.version)

    def deleted(self) -> NotFoundError:
        return NotFoundError(f"Version {self.version} of {quoted(self.name)} has been deleted.")


class Head(NamedTuple):
    """Where a reference leads, and how far that version has got."""

    key: VersionKey
    selector: str | int  # an alias, "latest" or a number
    step: int
    snapshot: int | None  # the step of its newest; a version that a job made has none
    frozen: bool

    @classmethod
    def of(cls, name: str, selector: str | int, row: Sequence[Any]) -> "Head":
        return cls(VersionKey(name, row[0]), selector, row[1], row[2], bool(row[3]))

    @property
    def is_online(self) -> bool:
        return self.snapshot is not None

    @property
    def alias(self) -> str | None:
        return self.selector if isinstance(self.selector, str) and self.selector != LATEST else None


def name_in(reference: str) -> str:
    return reference.partition("@")[0]


def resolve(connection: Connection, reference: str) -> Head:
    """Find `name`, `name@3`, `name@latest` or `name@alias`."""
    query, name, selector = _lookup(reference)
    if row := connection.execute(query, {"name": name, "selector": selector}).first():
        return Head.of(name, selector, row)
    if not exists(connection, name):
        raise NotFoundError(f"There is no model named {quoted(name)}.")
    raise NotFoundError(f"The model {quoted(name)} has no version or alias {quoted(selector)}.")


async def glance_at(glance: Glance, reference: str) -> Head | None:
    query, name, selector = _lookup(reference)
    row = await glance.first(query, {"name": name, "selector": selector})
    return None if row is None else Head.of(name, selector, row)


def _lookup(reference: str) -> tuple[Select[Any], str, str | int]:
    name, at, text = reference.partition("@")
    if _NUMBER.fullmatch(text):
        return _NUMBERED, name, int(text)
    return _NEWEST if text == LATEST else _ALIASED, name, text if at else PRODUCTION


def exists(connection: Connection, name: str) -> bool:
    return connection.execute(_NEWEST, {"name": name}).first() is not None


def lock(connection: Connection, name: str) -> None:
    """Changes to one model's versions and aliases take turns."""
    connection.execute(select(models.c.name).where(models.c.name == name).with_for_update())
