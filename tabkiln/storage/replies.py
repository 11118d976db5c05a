"""The first reply to each idempotency key, kept in the same transaction as the effect."""

from collections.abc import Callable

from sqlalchemy import Connection, delete, select, update

from tabkiln.errors import ConflictError
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.schema import replies

KEPT_SECONDS = 7 * 24 * 3600


def once(connection: Connection, key: str, fingerprint: str, effect: Callable[[], str]) -> str:
    """The reply of `effect`, which runs only if the key is new."""
    # A concurrent request with the same key waits in this insert until the first one has ended.
    is_new = connection.scalar(
        upsert(connection, replies)
        .values(key=key, fingerprint=fingerprint, created_at=Now())
        .on_conflict_do_nothing()
        .returning(replies.c.key)
    )
    if is_new:
        body = effect()
        connection.execute(update(replies).where(replies.c.key == key).values(body=body))
        return body
    first = connection.execute(select(replies).where(replies.c.key == key)).one()
    if first.fingerprint != fingerprint:
        raise ConflictError("This Idempotency-Key was already used for a different request.")
    return str(first.body)


def forget_old(connection: Connection) -> None:
    connection.execute(delete(replies).where(replies.c.created_at < Now() - KEPT_SECONDS))
