"""The first reply to each idempotency key, kept in the same transaction as the effect."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, delete, select, update

from tabkiln.errors import ConflictError
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.schema import replies

KEPT_SECONDS = 7 * 24 * 3600
_FIND = select(replies.c.fingerprint, replies.c.body).where(replies.c.key == bindparam("key"))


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


def find(connection: Connection, claim: Claim) -> str | None:
    if (first := connection.execute(_FIND, {"key": claim.key}).first()) is None:
        return None
    claim.require_same(first.fingerprint)
    return str(first.body)


def add(connection: Connection, claim: Claim, body: str | None) -> bool:
    """Whether the key was new. A concurrent request with it waits here for the first to end."""
    statement = upsert(connection, replies).values(**claim._asdict(), body=body, created_at=Now())
    return (
        connection.scalar(statement.on_conflict_do_nothing().returning(replies.c.key)) is not None
    )


def once(connection: Connection, claim: Claim, effect: Callable[[], str]) -> str:
    """The reply of `effect`, which runs only if the key is new."""
    if not add(connection, claim, None):
        return str(find(connection, claim))
    body = effect()
    connection.execute(update(replies).where(replies.c.key == claim.key).values(body=body))
    return body


def forget_old(connection: Connection) -> None:
    connection.execute(delete(replies).where(replies.c.created_at < Now() - KEPT_SECONDS))
