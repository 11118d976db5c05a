"""Every decision of a policy, and its reward. Unlike the learner's log, they are never trimmed."""

import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from tabkiln.storage import tallies
from tabkiln.storage.database import in_runs
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import decisions

_ID = re.compile(r"[0-9a-f]{32}")


class Decision(NamedTuple):
    number: int
    id: str
    at: float
    context: bytes  # a JSON list, in the order of the policy's features
    action: int  # this and `allowed` are places among the policy's actions
    probability: float
    offered: int  # how many actions the policy had
    allowed: list[int] | None  # None if all of them were
    reward: float | None = None
    defaulted: bool = False


_OWN = (decisions.c.name == bindparam("policy")) & (decisions.c.version == bindparam("edition"))
_DECISIONS = select(*decisions.c[Decision._fields]).where(_OWN)
_NUMBERED = _DECISIONS.where(decisions.c.number.in_(bindparam("numbers", expanding=True)))
_SETTLE = update(decisions).where(_OWN, decisions.c.number == bindparam("place"))
_ADD = insert(decisions)


def new_id(number: int) -> str:
    """It holds the decision's number, so that ids need no index of their own."""
    return f"{number:012x}{secrets.token_hex(10)}"


def add(connection: Connection, key: VersionKey, made: Sequence[Decision]) -> None:
    owner = key._asdict()
    connection.execute(_ADD, [owner | each._asdict() for each in made])
    tallies.add(connection, key, ((x.number, x.action, x.at, 1, 0, 0.0) for x in made))


def find(connection: Connection, key: VersionKey, ids: Sequence[str]) -> dict[str, Decision]:
    numbers = [int(each[:12], 16) for each in filter(_ID.fullmatch, ids)]
    runs = (connection.execute(_NUMBERED, _own(key) | {"numbers": x}) for x in in_runs(numbers))
    return {row.id: Decision(*row) for run in runs for row in run}


def unrewarded(connection: Connection, key: VersionKey, before: float, most: int) -> list[Decision]:
    query = _DECISIONS.where(decisions.c.reward.is_(None), decisions.c.at < before)
    rows = connection.execute(query.order_by(decisions.c.at).limit(most), _own(key))
    return [Decision(*row) for row in rows]


def settle(connection: Connection, key: VersionKey, rewarded: Sequence[Decision]) -> None:
    values = [
        _own(key) | {"place": x.number, "reward": x.reward, "defaulted": x.defaulted}
        for x in rewarded
    ]
    connection.execute(_SETTLE, values)
    tallies.add(
        connection, key, ((x.number, x.action, x.at, 0, 1, x.reward or 0) for x in rewarded)
    )


def between(connection: Connection, key: VersionKey, start: int, end: int) -> list[Decision]:
    query = _DECISIONS.where(decisions.c.number >= start, decisions.c.number < end)
    return [Decision(*row) for row in connection.execute(query.order_by("number"), _own(key))]


def _own(key: VersionKey) -> dict[str, object]:
    return {"policy": key.name, "edition": key.version}
