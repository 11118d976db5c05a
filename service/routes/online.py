from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import Connection

from tabkiln.live import versions
from tabkiln.live.replica import Replica
from tabkiln.resources import Page, RunningScores, Snapshot, Version
from tabkiln.specs import Spec
from tabkiln.storage import log, references, registry, scoreboards

from ..context import Idempotent, Shared

router = APIRouter(prefix="/v1/models", tags=["online learning"])


class Restore(Spec):
    step: int = Field(ge=0, lt=2**62)
    frozen: bool = Field(False, description="Also freeze the alias, which stops a running stream.")


@router.get("/{reference}/metrics")
def get_metrics(
    reference: str, services: Shared, points: Annotated[int, Query(ge=1, le=10_000)] = 200
) -> RunningScores:
    """How the version's predictions have scored against the labels that came after them."""
    with services.database.read() as connection:
        head = references.resolve(connection, reference)
        task = registry.summary(connection, head.key).task
        if (board := scoreboards.read(connection, head.key)) is None:
            raise head.key.deleted()
        return RunningScores(
            **dict(board.total.scores(task)),
            model=head.key.name,
            version=head.key.version,
            step=head.step,
            history=scoreboards.history(connection, head.key, task, board, head.step, points),
        )


@router.get("/{reference}/snapshots")
def list_snapshots(reference: str, services: Shared) -> Page[Snapshot]:
    """The steps that an online version can go back to, newest first."""
    with services.database.read() as connection:
        key = references.resolve(connection, reference).key
        return Page(items=log.list_snapshots(connection, key), next=None)


@router.post("/{reference}/snapshots", status_code=201)
def take_snapshot(reference: str, services: Shared, change: Idempotent) -> Snapshot:
    """Take one now, such as before labels that may be bad."""
    with services.database.read() as connection:
        head = versions.require_online(references.resolve(connection, reference))
        replica = services.catalog.entry(connection, head)
        assert isinstance(replica, Replica)
        replica.model(connection, head)
    replica.save_if_idle(services.database, 0)
    return change.commit("", Snapshot, lambda db: log.list_snapshots(db, head.key)[0])


@router.post("/{reference}/restore", status_code=201)
def restore_snapshot(reference: str, asked: Restore, change: Idempotent) -> Version:
    """Start a new online version from a snapshot, and move the reference's alias to it."""

    def restore(connection: Connection) -> Version:
        key = versions.restore(connection, reference, asked.step, asked.frozen)
        return registry.describe(connection, str(key))

    return change.commit(asked.model_dump_json(), Version, restore)
