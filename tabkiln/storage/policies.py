"""Policies. Each one learns as an online version does, under a name that no reference can reach."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from tabkiln.decisions.report import PolicyState
from tabkiln.errors import ConflictError, NotFoundError, quoted
from tabkiln.model.stored import Stored
from tabkiln.resources import Page
from tabkiln.specs import PolicySpec
from tabkiln.storage import log, registry, tallies
from tabkiln.storage.database import Now
from tabkiln.storage.pages import paged
from tabkiln.storage.references import LATEST, Head, VersionKey
from tabkiln.storage.schema import POLICY_MARK, decisions, heads, policies, versions

_ENTRIES = select(policies, heads.c.step, heads.c.snapshot).where(
    heads.c.name == policies.c.name, heads.c.version == policies.c.version
)
_NAMED = _ENTRIES.where(policies.c.name == bindparam("name"))
_NUMBER = (
    update(policies)
    .where(policies.c.name == bindparam("policy"), policies.c.version == bindparam("number"))
    .values(decisions=policies.c.decisions + bindparam("count"))
    .returning(policies.c.decisions, Now())
)


class Entry(NamedTuple):
    head: Head
    spec: PolicySpec
    dataset: str | None
    decisions: int
    created_at: float

    @classmethod
    def of(cls, row: Any) -> "Entry":
        head = Head(VersionKey(row.name, row.version), LATEST, row.step, row.snapshot, False)
        spec = PolicySpec.model_construct(**row.spec)
        return cls(head, spec, row.dataset, row.decisions, row.created_at)

    @property
    def key(self) -> VersionKey:
        return self.head.key


def stored_name(name: str) -> str:
    return POLICY_MARK + name


def add(
    connection: Connection, spec: PolicySpec, snapshot: Stored, step: int, dataset: str | None
) -> None:
    key = registry.add_version(connection, stored_name(spec.name), {"summary": {}}, step)
    require_free(connection, spec.name)  # after the version, which makes rivals take turns
    facts = {"spec": spec.model_dump(), "dataset": dataset, "decisions": 0, "created_at": Now()}
    connection.execute(
        insert(policies).values(**key._asdict(), **facts, wait_seconds=spec.wait_seconds)
    )
    log.add_snapshot(connection, key, step, snapshot)


def require_free(connection: Connection, name: str) -> None:
    if connection.execute(_NAMED, {"name": stored_name(name)}).first():
        raise ConflictError(f"There is already a policy named {quoted(name)}.")


def get(connection: Connection, name: str, *, lock: bool = False) -> Entry:
    query = _NAMED.with_for_update(of=policies) if lock else _NAMED
    if (row := connection.execute(query, {"name": stored_name(name)}).first()) is None:
        raise NotFoundError(f"There is no policy named {quoted(name)}.")
    return Entry.of(row)


def require_same(connection: Connection, entry: Entry) -> None:
    if get(connection, entry.spec.name).key != entry.key:
        raise NotFoundError(f"The policy {quoted(entry.spec.name)} has been deleted.")


def describe(connection: Connection, entry: Entry) -> PolicyState:
    facts = {"dataset": entry.dataset, "step": entry.head.step, "created_at": entry.created_at}
    return PolicyState(**dict(entry.spec), **dict(tallies.totals(connection, entry.key)), **facts)


def every(connection: Connection) -> list[Entry]:
    return [*map(Entry.of, connection.execute(_ENTRIES))]


def with_overdue_decisions(connection: Connection) -> list[str]:
    oldest = select(func.min(decisions.c.at)).where(
        decisions.c.name == policies.c.name,
        decisions.c.version == policies.c.version,
        decisions.c.reward.is_(None),
    )
    query = select(policies.c.name).where(
        oldest.scalar_subquery() < Now() - policies.c.wait_seconds
    )
    return [name.removeprefix(POLICY_MARK) for name in connection.scalars(query)]


def page(connection: Connection, cursor: str | None, limit: int) -> Page[PolicyState]:
    query = _ENTRIES.where(policies.c.name > stored_name(cursor or ""))
    rows = connection.execute(query.order_by(policies.c.name).limit(limit + 1)).all()
    items = [describe(connection, Entry.of(row)) for row in rows]
    return paged(items, [item.name for item in items], limit)


def change(connection: Connection, key: VersionKey, spec: PolicySpec) -> None:
    connection.execute(update(policies).where(key.of(policies)).values(spec=spec.model_dump()))


def take_numbers(connection: Connection, key: VersionKey, count: int) -> tuple[int, float] | None:
    """The first of `count` decisions' numbers, and the time. None if the policy has gone."""
    values = {"policy": key.name, "number": key.version, "count": count}
    row = connection.execute(_NUMBER, values).first()
    return None if row is None else (row[0] - count, row[1])


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(versions).where(get(connection, name, lock=True).key.of(versions)))
