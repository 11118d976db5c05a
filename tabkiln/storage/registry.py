"""Models: their numbered versions, and the aliases that point at them."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    bindparam,
    delete,
    false,
    insert,
    select,
)

from tabkiln.errors import ConflictError, InvalidInputError, NotFoundError, listed, quoted
from tabkiln.model.stored import Stored
from tabkiln.model.target import Classes, Target
from tabkiln.specs import NAME_PATTERN, ColumnType, Label, Task
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.glance import Glance
from tabkiln.storage.pages import Page, paged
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
from tabkiln.storage.watches import Checked, latest
from tabkiln.tables.encoding import Encoder

PRODUCTION = "production"
LATEST = "latest"
_MOST_HISTORY = 50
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


class InputColumn(BaseModel):
    name: str
    type: ColumnType


class Summary(BaseModel, extra="allow"):
    """What a version is and where it came from. One that a job made has the job's report too."""

    kind: Literal["train", "finetune", "shift", "online"]
    parent: int | None = Field(None, description="The version that this one went on from.")
    task: Task
    target: str
    classes: list[Label] | None
    inputs: list[InputColumn]

    @classmethod
    def of(cls, encoder: Encoder, target: Target, /, **more: Any) -> "Summary":
        inputs = [InputColumn(name=column.name, type=column.type) for column in encoder.inputs]
        classes = target.labels if isinstance(target, Classes) else None
        known = {"task": target.task, "target": target.name, "classes": classes, "inputs": inputs}
        return cls.model_validate(more | known)


class Version(Summary):
    name: str
    version: int
    step: int = Field(description="The rows that it has learned online.")
    job: str | None
    checksum: str | None = Field(description="Of the trained model, or of an online one's parent.")
    created_at: datetime
    versions: list[int]
    aliases: dict[str, int]
    frozen: list[str] = Field(description="The aliases that refuse updates.")
    lineage: list[int] = Field(description="Its parent, and that one's, while they still exist.")
    shift: Checked | None = Field(description="The latest shift job's verdict on this model.")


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
    number = connection.execute(
        upsert(connection, models)
        .values(name=name, last_version=1)
        .on_conflict_do_update(
            index_elements=["name"], set_={"last_version": models.c.last_version + 1}
        )
        .returning(models.c.last_version)
    ).scalar_one()
    key = VersionKey(name, number)
    facts = {
        "job": job_id,
        "parent": summary.parent,
        "summary": summary.model_dump(mode="json"),
        "created_at": Now(),
    }
    connection.execute(
        insert(versions).values(key._asdict() | facts | (vars(model) if model else {}))
    )
    connection.execute(insert(heads).values(**key._asdict(), step=step, scores="{}"))
    if promote or PRODUCTION not in _aliases(connection, name):
        set_alias(connection, key, PRODUCTION)
    return key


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


def describe(connection: Connection, head: Head) -> Version:
    key = head.key
    row = _read(connection, key, "summary", "job", "checksum", "created_at")
    query = select(versions.c.version, versions.c.parent).where(versions.c.name == key.name)
    parents: dict[int, int | None] = dict(connection.execute(query).tuples().all())
    lineage = [key.version]
    while (parent := parents.get(lineage[-1])) in parents:
        lineage.append(parent)
    frozen = select(aliases.c.alias).where(aliases.c.name == key.name, aliases.c.frozen)
    return Version(
        **row.pop("summary"),
        **row,
        **key._asdict(),
        step=head.step,
        versions=sorted(parents),
        lineage=lineage[1:],
        aliases=_aliases(connection, key.name),
        frozen=sorted(connection.scalars(frozen)),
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
    items = [describe(connection, resolve(connection, name)) for name in names]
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
    items = [describe(connection, resolve(connection, f"{name}@{number}")) for number in numbers]
    return paged(items, list(numbers), limit)


def set_alias(
    connection: Connection, key: VersionKey, alias: str, frozen: bool | None = None
) -> None:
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
        upsert(connection, aliases)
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


def remove_alias(connection: Connection, name: str, alias: str) -> None:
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
    pointers = _aliases(connection, key.name)
    if users := [alias for alias, number in pointers.items() if number == key.version]:
        raise ConflictError(
            f"Version {key.version} has the aliases {listed(users)}. "
            "Move them first, or delete the whole model by its bare name."
        )
    connection.execute(delete(versions).where(key.of(versions)))


def lock(connection: Connection, name: str) -> None:
    """Changes to one model's versions and aliases take turns."""
    connection.execute(select(models.c.name).where(models.c.name == name).with_for_update())


def _read(connection: Connection, key: VersionKey, *columns: str) -> dict[str, Any]:
    query = select(*versions.c[columns]).where(key.of(versions))
    if (row := connection.execute(query).mappings().first()) is None:
        raise key.deleted()
    return dict(row)


def _aliases(connection: Connection, name: str) -> dict[str, int]:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.name == name)
    return {row.alias: row.version for row in connection.execute(query.order_by(aliases.c.alias))}
