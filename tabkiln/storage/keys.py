"""API keys. A key is long and random, so a plain hash of it is all that need be stored."""

import hashlib
import secrets
from typing import get_args
from uuid import uuid4

from sqlalchemy import Connection, bindparam, insert, select, update

from tabkiln.errors import NotFoundError, quoted
from tabkiln.resources import Key, Page, Scope
from tabkiln.storage.database import Now
from tabkiln.storage.glance import Glance
from tabkiln.storage.pages import newest_first
from tabkiln.storage.schema import keys

SCOPES: tuple[Scope, ...] = get_args(Scope)  # each includes those before it

_SCOPE = select(keys.c.scope).where(keys.c.hash == bindparam("hash"), keys.c.revoked_at.is_(None))
_ANY = select(keys.c.id).limit(1)


def make(connection: Connection, name: str, scope: Scope) -> tuple[Key, str]:
    secret = f"tk_{secrets.token_urlsafe(32)}"
    values = {"id": uuid4().hex, "name": name, "scope": scope, "hash": digest(secret.encode())}
    row = connection.execute(insert(keys).values(**values, created_at=Now()).returning(keys))
    return Key.model_validate(row.mappings().one()), secret


def page(connection: Connection, cursor: int | None, limit: int) -> Page[Key]:
    return newest_first(connection, keys, Key, cursor, limit)


def revoke(connection: Connection, key_id: str) -> None:
    """The row stays, so that revoking the last key does not open the server."""
    change = update(keys).where(keys.c.id == key_id, keys.c.revoked_at.is_(None))
    if not connection.execute(change.values(revoked_at=Now())).rowcount:
        raise NotFoundError(f"There is no key in use with the id {quoted(key_id)}.")


def has_admin(connection: Connection) -> bool:
    admins = _ANY.where(keys.c.scope == "admin", keys.c.revoked_at.is_(None))
    return connection.scalar(admins) is not None


async def scope_of(glance: Glance, key_digest: str) -> Scope | None:
    row = await glance.first(_SCOPE, {"hash": key_digest})
    return row[0] if row else None


async def any_made(glance: Glance) -> bool:
    return await glance.first(_ANY, {}) is not None


def digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
