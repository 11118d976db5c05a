"""The first reply to each idempotency key, kept in the same transaction as the effect."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Self

from sqlalchemy import Connection, Dialect, Insert, bindparam, delete, select, update

from tabkiln.errors import ConflictError
from tabkiln.storage.database import Now, in_runs, upsert
from tabkiln.storage.schema import replies

KEPT_SECONDS = 7 * 24 * 3600
_FIND = select(*replies.c["key", "fingerprint", "body"]).where(
    replies.c.key.in_(bindparam("keys", expanding=True))
)


class KeyReusedError(ConflictError):
    def __init__(self) -> None:
        super().__init__("This Idempotency-Key was already used for a different request.")


class Claim(NamedTuple):
    """A key, and the request that came with it."""

    key: str
    fingerprint: str

    @classmethod
    def of(cls, key: str, address: str, content: bytes) -> Self:
        return cls(key, hashlib.sha256(f"{address}\n".encode() + content).hexdigest())

    def require_same(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise KeyReusedError


class First(NamedTuple):
    fingerprint: str
    body: str


def find(connection: Connection, keys: Sequence[str]) -> dict[str, First]:
    rows = (row for run in in_runs(keys) for row in connection.execute(_FIND, {"keys": run}))
    return {key: First(*first) for key, *first in rows}


def add(connection: Connection, bodies: Mapping[Claim, str | None]) -> bool:
    """Whether all the keys were new. A concurrent request with one waits here for it to end."""
    rows = [claim._asdict() | {"body": bodies[claim]} for claim in sorted(bodies)]
    return len(connection.execute(_adding(connection.dialect), rows).all()) == len(rows)


@cache
def _adding(dialect: Dialect) -> Insert:
    statement = upsert(dialect, replies).values(created_at=Now())
    return statement.on_conflict_do_nothing().returning(replies.c.key)


def once(connection: Connection, claim: Claim, effect: Callable[[], str]) -> str:
    """The reply of `effect`, which runs only if the key is new."""
    if not add(connection, {claim: None}):
        first = find(connection, [claim.key])[claim.key]
        claim.require_same(first.fingerprint)
        return first.body
    body = effect()
    connection.execute(update(replies).where(replies.c.key == claim.key).values(body=body))
    return body


def forget_old(connection: Connection) -> None:
    connection.execute(delete(replies).where(replies.c.created_at < Now() - KEPT_SECONDS))
