"""What the routes of one API process share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Query, Request
from pydantic import BaseModel
from sqlalchemy import Connection

from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.settings import Settings
from tabkiln.storage import registry, replies
from tabkiln.storage.database import Database
from tabkiln.storage.files import FileStore

from .sweeper import Sweeper

_CACHED_MODELS = 64
Reply = TypeVar("Reply", bound=BaseModel)


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.files = FileStore(settings)
        self.sweeper = Sweeper(settings, self.database, self.files)
        # A version never changes and its number is never used again, so nothing here goes stale.
        self.model = lru_cache(_CACHED_MODELS)(self._load_model)

    def _load_model(self, key: registry.VersionKey) -> Model:
        with self.database.read() as connection:
            return stored.load(registry.fetch(connection, key))


async def _services(request: Request) -> Services:
    services: Services = request.state.services
    return services


Shared = Annotated[Services, Depends(_services)]


@dataclass(frozen=True)
class Change:
    """The one write transaction of a request that may carry an idempotency key."""

    database: Database
    key: str | None
    address: str

    def commit(
        self, content: str, kind: type[Reply], effect: Callable[[Connection], Reply]
    ) -> Reply:
        """Run `effect`, unless this key has already had a reply for the same `content`."""
        with self.database.write() as connection:
            if self.key is None:
                return effect(connection)
            fingerprint = hashlib.sha256(f"{self.address}\n{content}".encode()).hexdigest()
            reply = replies.once(
                connection, self.key, fingerprint, lambda: effect(connection).model_dump_json()
            )
        return kind.model_validate_json(reply)


async def _change(
    request: Request,
    services: Shared,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Change:
    return Change(services.database, idempotency_key, f"{request.url.path}?{request.url.query}")


Idempotent = Annotated[Change, Depends(_change)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="`next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
