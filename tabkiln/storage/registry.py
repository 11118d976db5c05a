"""Models: their numbered versions, and the aliases that point at them."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from tabkiln.errors import ConflictError, InvalidInputError, NotFoundError, listed, quoted
from tabkiln.model.stored import StoredModel
from tabkiln.specs import NAME_PATTERN, ColumnType, Label
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.pages import Page, paged
from tabkiln.storage.schema import aliases, models, versions
from tabkiln.training.report import Report

PRODUCTION = "production"
LATEST = "latest"
_NUMBER = re.compile(r"[0-9]{1,9}")


class VersionKey(NamedTuple):
    name: str
    version: int


class InputColumn(BaseModel):
    name: str
    type: ColumnType


class Summary(Report):
    """What a version is and where it came from."""

    target: str
    classes: list[Label] | None
    inputs: list[InputColumn]
    dataset: str
    data_hash: str
    seed: int
    spec: dict[str, Any]


class Version(Summary):
    name: str
    version: int
    step: int = 0
    job: str
    checksum: str
    created_at: datetime
    versions: list[int]
    aliases: dict[str, int]


def register(
    connection: Connection,
    name: str,
    job_id: str,
    model: StoredModel,
    summary: Summary,
    promote: bool,
) -> int:
    """Add a version. It goes live if it is the model's only one, or if it is promoted."""
    number: int = connection.execute(
        upsert(connection, models)
        .values(name=name, last_version=1)
        .on_conflict_do_update(
            index_elements=["name"], set_={"last_version": models.c.last_version + 1}
        )
        .returning(models.c.last_version)
    ).scalar_one()
    connection.execute(
        insert(versions).values(
            name=name,
            version=number,
            job=job_id,
            summary=summary.model_dump(mode="json"),
            created_at=Now(),
            checksum=model.checksum,
            description=model.description,
            tensors=model.tensors,
        )
    )
    if promote or PRODUCTION not in _aliases(connection, name):
        set_alias(connection, VersionKey(name, number), PRODUCTION)
    return number


def resolve(connection: Connection, reference: str) -> VersionKey:
    """Find `name`, `name@3`, `name@latest` or `name@alias`."""
    name, at, selector = reference.partition("@")
    selector = selector if at else PRODUCTION
    newest = select(func.max(versions.c.version)).where(versions.c.name == name)
    if selector == LATEST:
        query = newest
    elif _NUMBER.fullmatch(selector):
        query = newest.where(versions.c.version == int(selector))
    else:
        query = select(aliases.c.version).where(aliases.c.name == name, aliases.c.alias == selector)
    if (number := connection.scalar(query)) is not None:
        return VersionKey(name, number)
    if connection.scalar(newest) is None:
        raise NotFoundError(f"There is no model named {quoted(name)}.")
    raise NotFoundError(f"The model {quoted(name)} has no version or alias {quoted(selector)}.")


def describe(connection: Connection, key: VersionKey) -> Version:
    row = _read(connection, key, "summary", "job", "checksum", "created_at")
    numbers = select(versions.c.version).where(versions.c.name == key.name)
    return Version(
        **row.pop("summary"),
        **row,
        **key._asdict(),
        versions=sorted(connection.scalars(numbers)),
        aliases=_aliases(connection, key.name),
    )


def fetch(connection: Connection, key: VersionKey) -> StoredModel:
    return StoredModel(**_read(connection, key, "description", "tensors", "checksum"))


def page(connection: Connection, cursor: str | None, limit: int) -> Page[Version]:
    """Each model's production version, by name."""
    query = select(aliases.c.name, aliases.c.version).where(
        aliases.c.alias == PRODUCTION, aliases.c.name > (cursor or "")
    )
    rows = connection.execute(query.order_by(aliases.c.name).limit(limit + 1))
    items = [describe(connection, VersionKey(*row)) for row in rows.all()]
    return paged(items, [item.name for item in items], limit)


def set_alias(connection: Connection, key: VersionKey, alias: str) -> None:
    if alias == LATEST or alias.isdigit() or not re.fullmatch(NAME_PATTERN, alias):
        raise InvalidInputError(
            f"{quoted(alias)} cannot be an alias. Use letters, digits, '.', '_' and '-', "
            f"but not a number or {LATEST!r}."
        )
    _lock(connection, key.name)
    resolve(connection, f"{key.name}@{key.version}")
    connection.execute(
        upsert(connection, aliases)
        .values(name=key.name, alias=alias, version=key.version)
        .on_conflict_do_update(index_elements=["name", "alias"], set_={"version": key.version})
    )


def remove(connection: Connection, reference: str) -> None:
    """Delete one version or, given a bare name, the whole model."""
    _lock(connection, reference.partition("@")[0])
    key = resolve(connection, reference)
    if "@" not in reference:
        connection.execute(delete(aliases).where(aliases.c.name == key.name))
        connection.execute(delete(versions).where(versions.c.name == key.name))
        return
    pointers = _aliases(connection, key.name)
    if users := [alias for alias, number in pointers.items() if number == key.version]:
        raise ConflictError(
            f"Version {key.version} has the aliases {listed(users)}. "
            "Move them first, or delete the whole model by its bare name."
        )
    connection.execute(delete(versions).where(_is(key)))


def _is(key: VersionKey) -> ColumnElement[bool]:
    return (versions.c.name == key.name) & (versions.c.version == key.version)


def _read(connection: Connection, key: VersionKey, *columns: str) -> dict[str, Any]:
    row = connection.execute(select(*versions.c[columns]).where(_is(key))).mappings().first()
    if row is None:
        raise NotFoundError(f"Version {key.version} of {quoted(key.name)} has been deleted.")
    return dict(row)


def _aliases(connection: Connection, name: str) -> dict[str, int]:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.name == name)
    return {row.alias: row.version for row in connection.execute(query.order_by(aliases.c.alias))}


def _lock(connection: Connection, name: str) -> None:
    """Changes to one model take turns."""
    connection.execute(select(models.c.name).where(models.c.name == name).with_for_update())
