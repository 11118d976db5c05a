"""Idempotency for requests that share a commit."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection

from tabkiln.errors import TabkilnError
from tabkiln.storage import replies
from tabkiln.storage.replies import Claim

Reply = TypeVar("Reply", bound=BaseModel)
T = TypeVar("T")


class OvertakenError(Exception):
    """Something that was read without the write lock has changed since."""


def until_not_overtaken(attempt: Callable[[], T]) -> T:
    while True:
        try:
            return attempt()
        except OvertakenError:
            continue


class Ledger(Generic[Reply]):
    def __init__(
        self, connection: Connection, kind: type[Reply], claims: Iterable[Claim | None]
    ) -> None:
        self._kind = kind
        self._stored = replies.find(connection, [claim.key for claim in claims if claim])
        self.new: dict[str, tuple[Claim, Reply]] = {}

    def once(self, claim: Claim | None, take: Callable[[], Reply]) -> Reply | TabkilnError:
        """`take` runs only for a new key, and must refuse before it has changed anything."""
        try:
            if claim and (first := self._first(claim)):
                return first
            reply = take()
        except TabkilnError as error:
            return error
        if claim:
            self.new[claim.key] = claim, reply
        return reply

    def _first(self, claim: Claim) -> Reply | None:
        if earlier := self.new.get(claim.key):
            claim.require_same(earlier[0].fingerprint)
            return earlier[1]
        if stored := self._stored.get(claim.key):
            claim.require_same(stored.fingerprint)
            return self._kind.model_validate_json(stored.body)
        return None

    def write(self, connection: Connection) -> None:
        """The replies as they are now: they may have been completed since they were taken."""
        bodies = {claim: reply.model_dump_json() for claim, reply in self.new.values()}
        if bodies and not replies.add(connection, bodies):
            raise OvertakenError
