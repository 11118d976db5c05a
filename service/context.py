"""What the routes of one API process share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self, TypeVar

import anyio
from fastapi import Depends, Query, Request
from pydantic import BaseModel
from sqlalchemy import Connection
from starlette.requests import HTTPConnection

from tabkiln.decisions.report import Choices, Counted
from tabkiln.errors import InvalidInputError
from tabkiln.live.catalog import Catalog
from tabkiln.live.deciding import Asked, decide
from tabkiln.live.rewarding import Given, reward
from tabkiln.live.sampler import Sampler
from tabkiln.live.sitting import teach
from tabkiln.live.updates import Update
from tabkiln.resources import Receipt
from tabkiln.settings import Settings
from tabkiln.storage import replies
from tabkiln.storage.database import Database
from tabkiln.storage.files import FileStore
from tabkiln.storage.replies import Claim

from .batcher import Batcher
from .foreground import Foreground
from .predictor import Predictor
from .sweeper import Sweeper

Reply = TypeVar("Reply", bound=BaseModel)


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.files = FileStore(settings)
        self.catalog = Catalog(settings.cache_bytes)
        self.sampler = Sampler(self.database)
        self.readers = anyio.CapacityLimiter(2)  # of uploads; the others wait on disk
        self.foreground = Foreground()
        stores, pause = (self.database, self.catalog), self.foreground.give_way
        self.updates = Batcher[Update, Receipt](partial(teach, *stores, pause=pause))
        self.rewards = Batcher[Given, Counted](partial(reward, *stores, pause=pause))
        self.decisions = Batcher[Asked, Choices](partial(decide, *stores))
        self.predictor = Predictor(
            settings, self.database, self.catalog, self.sampler, self.foreground
        )
        self.sweeper = Sweeper(
            settings, self.database, self.files, self.catalog, self.sampler, pause
        )


def services_of(request: HTTPConnection) -> Services:
    services: Services = request.scope["state"]["services"]
    return services


async def _services(request: HTTPConnection) -> Services:
    """FastAPI would send a dependency that is not async to a thread."""
    return services_of(request)


Shared = Annotated[Services, Depends(_services)]


@dataclass(frozen=True)
class Change:
    """The one write transaction of a request that may carry an idempotency key."""

    database: Database
    key: str | None
    address: str

    @classmethod
    def of(cls, request: Request) -> Self:
        key = request.headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= 255:
            raise InvalidInputError("Idempotency-Key: it must have 1 to 255 characters.")
        address = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}"
        return cls(services_of(request).database, key, address)

    def claim(self, content: bytes) -> Claim | None:
        return None if self.key is None else Claim.of(self.key, self.address, content)

    def commit(
        self, content: str, kind: type[Reply], effect: Callable[[Connection], Reply]
    ) -> Reply:
        """Run `effect`, unless this key has already had a reply for the same `content`."""
        with self.database.write() as connection:
            if (claim := self.claim(content.encode())) is None:
                return effect(connection)
            reply = replies.once(connection, claim, lambda: effect(connection).model_dump_json())
        return kind.model_validate_json(reply)


async def _change(request: Request) -> Change:
    return Change.of(request)


Idempotent = Annotated[Change, Depends(_change)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="`next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
