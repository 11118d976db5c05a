"""Counts of what is stored, for monitoring."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tabkiln.decisions.report import Totals
from tabkiln.storage import policies, tallies
from tabkiln.storage.database import Now
from tabkiln.storage.schema import POLICY_MARK, heads, jobs, verdicts


class Census(NamedTuple):
    jobs: dict[tuple[str, str], int]  # by kind and status
    queue_age: float
    steps: dict[tuple[str, int], int]  # by online version
    verdicts: dict[str, str]
    policies: dict[str, Totals]


def take(connection: Connection) -> Census:
    kinds = jobs.c.kind, jobs.c.status
    counts = connection.execute(select(*kinds, func.count()).group_by(*kinds))
    age = select(Now() - func.min(jobs.c.created_at)).where(jobs.c.status == "queued")
    online = select(heads.c.name, heads.c.version, heads.c.step).where(
        heads.c.snapshot.is_not(None), ~heads.c.name.startswith(POLICY_MARK)
    )
    return Census(
        {(kind, status): count for kind, status, count in counts},
        connection.scalar(age) or 0.0,
        {(name, version): step for name, version, step in connection.execute(online)},
        dict(connection.execute(select(verdicts.c.name, verdicts.c.verdict)).tuples().all()),
        {x.spec.name: tallies.totals(connection, x.key) for x in policies.every(connection)},
    )
