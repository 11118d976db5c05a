"""Models' numbered versions: what each is, and where it came from."""

from typing import Any

from sqlalchemy import (
    Connection,
    delete,
    insert,
    select,
)

from tabkiln.errors import ConflictError, listed
from tabkiln.model.stored import Stored
from tabkiln.model.target import Classes, Target
from tabkiln.resources import InputColumn, Page, Summary, Version
from tabkiln.specs import Label
from tabkiln.storage import aliasing
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.pages import paged
from tabkiln.storage.references import LATEST, PRODUCTION, VersionKey, lock, name_in, resolve
from tabkiln.storage.schema import (
    STORED,
    UNFINISHED,
    aliases,
    heads,
    jobs,
    models,
    remembered,
    streams,
    verdicts,
    versions,
    watches,
)
from tabkiln.storage.watches import latest
from tabkiln.tables.encoding import Encoder


def summarise(encoder: Encoder, target: Target, /, **more: Any) -> Summary:
    inputs = [InputColumn(name=column.name, type=column.type) for column in encoder.inputs]
    classes = target.labels if isinstance(target, Classes) else None
    known = {"task": target.task, "target": target.name, "classes": classes, "inputs": inputs}
    return Summary.model_validate(more | known)


def register(
    connection: Connection,
    name: str,
    summary: Summary,
    model: Stored | None,
    job_id: str | None = None,
    promote: bool = False,
    step: int = 0,
) -> VersionKey:
    """Add a version. It goes live if it is the model's only one, or if it is promoted."""
    facts = {"job": job_id, "parent": summary.parent, "summary": summary.model_dump(mode="json")}
    key = add_version(connection, name, facts | (vars(model) if model else {}), step)
    if promote or PRODUCTION not in aliasing.of_model(connection, name):
        aliasing.point(connection, key, PRODUCTION)
    return key


def add_version(connection: Connection, name: str, facts: dict[str, Any], step: int) -> VersionKey:
    number = connection.execute(
        upsert(connection.dialect, models)
        .values(name=name, last_version=1)
        .on_conflict_do_update(
            index_elements=["name"], set_={"last_version": models.c.last_version + 1}
        )
        .returning(models.c.last_version)
    ).scalar_one()
    key = VersionKey(name, number)
    connection.execute(insert(versions).values(**key._asdict(), **facts, created_at=Now()))
    connection.execute(insert(heads).values(**key._asdict(), step=step, scores="{}"))
    return key


def describe(connection: Connection, reference: str) -> Version:
    key = (head := resolve(connection, reference)).key
    row = _read(connection, key, "summary", "job", "checksum", "created_at")
    query = select(versions.c.version, versions.c.parent).where(versions.c.name == key.name)
    parents: dict[int, int | None] = dict(connection.execute(query).tuples().all())
    lineage = [key.version]
    while (parent := parents.get(lineage[-1])) in parents:
        lineage.append(parent)
    return Version(
        **row.pop("summary"),
        **row,
        **key._asdict(),
        step=head.step,
        versions=sorted(parents),
        lineage=lineage[1:],
        aliases=aliasing.of_model(connection, key.name),
        frozen=aliasing.frozen_ones(connection, key.name),
        shift=latest(connection, key.name),
    )


def summary(connection: Connection, key: VersionKey) -> Summary:
    return Summary(**_read(connection, key, "summary")["summary"])


def set_classes(connection: Connection, key: VersionKey, classes: list[Label]) -> None:
    changed = summary(connection, key).model_dump(mode="json") | {"classes": classes}
    connection.execute(versions.update().where(key.of(versions)).values(summary=changed))


def fetch(connection: Connection, key: VersionKey) -> Stored | None:
    """The trained model. An online version has a copy of its parent's, if it has a parent."""
    row = _read(connection, key, *STORED)
    return None if row["checksum"] is None else Stored(**row)


def page(connection: Connection, cursor: str | None, limit: int) -> Page[Version]:
    """Each model's production version, by name."""
    query = select(aliases.c.name).where(
        aliases.c.alias == PRODUCTION, aliases.c.name > (cursor or "")
    )
    names = connection.scalars(query.order_by(aliases.c.name).limit(limit + 1)).all()
    items = [describe(connection, name) for name in names]
    return paged(items, list(names), limit)


def version_page(
    connection: Connection, name: str, cursor: int | None, limit: int
) -> Page[Version]:
    """Newest first."""
    resolve(connection, f"{name}@{LATEST}")
    query = select(versions.c.version).where(
        versions.c.name == name, versions.c.version < (cursor or 2**31 - 1)
    )
    numbers = connection.scalars(query.order_by(versions.c.version.desc()).limit(limit + 1)).all()
    items = [describe(connection, f"{name}@{number}") for number in numbers]
    return paged(items, list(numbers), limit)


def remove(connection: Connection, reference: str) -> None:
    """Delete one version or, given a bare name, the whole model."""
    lock(connection, name_in(reference))
    key = resolve(connection, reference).key
    is_whole = "@" not in reference
    needed = (
        jobs.c.model.startswith(f"{key.name}@", autoescape=True)
        if is_whole
        else jobs.c.model == str(key)
    )
    if job := connection.scalar(select(jobs.c.id).where(needed, jobs.c.status.in_(UNFINISHED))):
        raise ConflictError(f"Job {job} needs this model. Cancel it, or wait for it to end.")
    if is_whole:
        for table in (aliases, versions, streams, remembered, watches, verdicts):
            connection.execute(delete(table).where(table.c.name == key.name))
        return
    pointers = aliasing.of_model(connection, key.name)
    if users := [alias for alias, number in pointers.items() if number == key.version]:
        raise ConflictError(
            f"Version {key.version} has the aliases {listed(users)}. "
            "Move them first, or delete the whole model by its bare name."
        )
    connection.execute(delete(versions).where(key.of(versions)))


def _read(connection: Connection, key: VersionKey, *columns: str) -> dict[str, Any]:
    query = select(*versions.c[columns]).where(key.of(versions))
    if (row := connection.execute(query).mappings().first()) is None:
        raise key.deleted()
    return dict(row)
