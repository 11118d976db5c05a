"""Aliases: names that point at a version, and remember where they pointed before."""

import re

from sqlalchemy import (
    ColumnElement,
    Connection,
    delete,
    select,
)

from tabkiln.errors import ConflictError, InvalidInputError, NotFoundError, quoted
from tabkiln.specs import NAME_PATTERN
from tabkiln.storage.database import upsert
from tabkiln.storage.references import LATEST, PRODUCTION, Head, VersionKey, lock, resolve
from tabkiln.storage.schema import (
    aliases,
    versions,
)

_MOST_HISTORY = 50


def point(connection: Connection, key: VersionKey, alias: str, frozen: bool | None = None) -> None:
    """With no `frozen`, the alias stays as frozen as it was."""
    if alias == LATEST or alias.isdigit() or not re.fullmatch(NAME_PATTERN, alias):
        raise InvalidInputError(
            f"{quoted(alias)} cannot be an alias. Use letters, digits, '.', '_' and '-', "
            f"but not a number or {LATEST!r}."
        )
    lock(connection, key.name)
    resolve(connection, str(key))
    history = [*_history(connection, key.name, alias)[-_MOST_HISTORY:], key.version]
    change = {"version": key.version, "history": history} | (
        {} if frozen is None else {"frozen": frozen}
    )
    connection.execute(
        upsert(connection.dialect, aliases)
        .values(**key._asdict(), alias=alias, history=history, frozen=bool(frozen))
        .on_conflict_do_update(index_elements=["name", "alias"], set_=change)
    )


def roll_back(connection: Connection, name: str, alias: str, frozen: bool | None) -> Head:
    """Point the alias where it pointed before. Leaving an online version freezes it by default."""
    lock(connection, name)
    head = _aliased(connection, name, alias)
    kept = set(connection.scalars(select(versions.c.version).where(versions.c.name == name)))
    earlier = [x for x in _history(connection, name, alias) if x in kept and x != head.key.version]
    if not earlier:
        raise ConflictError(
            f"The alias {quoted(alias)} has pointed at no other version that still exists."
        )
    is_frozen = (head.is_online or head.frozen) if frozen is None else frozen
    change = {"version": earlier[-1], "history": earlier, "frozen": is_frozen}
    connection.execute(aliases.update().where(_is_alias(name, alias)).values(change))
    return _aliased(connection, name, alias)


def remove(connection: Connection, name: str, alias: str) -> None:
    if _aliased(connection, name, alias).alias == PRODUCTION:
        raise ConflictError(f"Every model has the alias {PRODUCTION!r}. It can only be moved.")
    connection.execute(delete(aliases).where(_is_alias(name, alias)))


def _aliased(connection: Connection, name: str, alias: str) -> Head:
    if (head := resolve(connection, f"{name}@{alias}")).alias != alias:
        raise NotFoundError(f"The model {quoted(name)} has no alias {quoted(alias)}.")
    return head


def _history(connection: Connection, name: str, alias: str) -> list[int]:
    """The versions that the alias has pointed at, the present one last."""
    return connection.scalar(select(aliases.c.history).where(_is_alias(name, alias))) or []


def _is_alias(name: str, alias: str) -> ColumnElement[bool]:
    return (aliases.c.name == name) & (aliases.c.alias == alias)


def frozen_ones(connection: Connection, name: str) -> list[str]:
    return sorted(
        connection.scalars(select(aliases.c.alias).where(aliases.c.name == name, aliases.c.frozen))
    )


def of_model(connection: Connection, name: str) -> dict[str, int]:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.name == name)
    return {row.alias: row.version for row in connection.execute(query.order_by(aliases.c.alias))}
