"""A worker's hold on a job.

Every write that a worker makes first updates the job's row on the condition that its own attempt
is still the running one. So a worker whose job was cancelled or given to another writes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select, update

from tabkiln.resources import Failure
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.schema import jobs, trials
from tabkiln.training.report import TrialReport

MOST_CRASHES = 3


class LeaseLostError(Exception):
    pass


@dataclass(frozen=True)
class Lease:
    job_id: str
    attempt: int
    spec: dict[str, Any]
    model: str | None
    seconds: float

    def renew(self, connection: Connection, progress: float, news: Sequence[TrialReport]) -> None:
        self._update(connection, lease_ends=Now() + self.seconds, progress=progress)
        if latest := {trial.number: trial for trial in news}:
            rows = [
                {
                    "job": self.job_id,
                    "number": trial.number,
                    "report": trial.model_dump(mode="json"),
                }
                for trial in latest.values()
            ]
            # A trial is written as it grows, and an earlier attempt may have written it too.
            insert = upsert(connection.dialect, trials)
            again = {"report": insert.excluded.report}
            connection.execute(
                insert.on_conflict_do_update(index_elements=["job", "number"], set_=again), rows
            )

    def offer_work(self, connection: Connection, cores: str | None) -> None:
        """Invite the workers that run on other cores than these to help; None withdraws it."""
        self._update(connection, open_on=cores)

    def may_help(self, connection: Connection) -> bool:
        """Helping ends with the attempt, and gives way to any job that waits."""
        waiting = exists().where(jobs.c.status == "queued")
        return bool(connection.scalar(select(exists().where(self._is_held()) & ~waiting)))

    def succeed(self, connection: Connection, result: dict[str, Any]) -> None:
        self._end(connection, status="succeeded", progress=1, result=result)

    def fail(self, connection: Connection, failure: Failure) -> None:
        self._end(connection, status="failed", error=failure.model_dump())

    def release(self, connection: Connection) -> None:
        """Put the job back in the queue, without counting a crash."""
        self._update(connection, status="queued", progress=0, lease_ends=None)

    def crash(self, connection: Connection) -> None:
        self._update(connection, open_on=None)
        _count_crash(connection, self.job_id)

    def _end(self, connection: Connection, **values: Any) -> None:
        self._update(connection, lease_ends=None, finished_at=Now(), **values)

    def _update(self, connection: Connection, **values: Any) -> None:
        if not connection.execute(update(jobs).where(self._is_held()).values(**values)).rowcount:
            raise LeaseLostError

    def _is_held(self) -> ColumnElement[bool]:
        is_ours = (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt)
        return is_ours & (jobs.c.status == "running")


def claim(connection: Connection, seconds: float) -> Lease | None:
    """Take the job that has waited longest, if there is one."""
    waiting = select(jobs.c.id).where(jobs.c.status == "queued").order_by(jobs.c.serial).limit(1)
    job_id = connection.scalar(waiting.with_for_update(skip_locked=True))
    if job_id is None:
        return None
    attempt, spec, model = connection.execute(
        update(jobs)
        .where(jobs.c.id == job_id)
        .values(
            status="running",
            attempt=jobs.c.attempt + 1,
            lease_ends=Now() + seconds,
            open_on=None,
            started_at=Now(),
        )
        .returning(jobs.c.attempt, jobs.c.spec, jobs.c.model)
    ).one()
    return Lease(job_id, attempt, spec, model, seconds)


def find_shared(connection: Connection, cores: str) -> Lease | None:
    """Another worker's lease on a job that a worker on these cores could speed up."""
    query = select(jobs).where(jobs.c.status == "running", jobs.c.open_on != cores)
    job = connection.execute(query.order_by(jobs.c.serial).limit(1)).first()
    return None if job is None else Lease(job.id, job.attempt, job.spec, job.model, seconds=0)


_LAPSED = select(jobs.c.id).where(jobs.c.status == "running", jobs.c.lease_ends < Now())


def any_lapsed(connection: Connection) -> bool:
    return connection.execute(_LAPSED.limit(1)).first() is not None


def recover_lapsed(connection: Connection) -> None:
    """Queue again the jobs whose workers have gone silent, but fail one that keeps doing so."""
    for job_id in connection.scalars(_LAPSED.with_for_update(skip_locked=True)).all():
        _count_crash(connection, job_id)


def _count_crash(connection: Connection, job_id: str) -> None:
    change = update(jobs).where(jobs.c.id == job_id)
    requeue = change.values(
        status="queued", progress=0, lease_ends=None, crashes=jobs.c.crashes + 1
    )
    if connection.execute(requeue.returning(jobs.c.crashes)).scalar_one() >= MOST_CRASHES:
        detail = (
            f"The job's worker died or froze {MOST_CRASHES} times. The usual cause is too little "
            "memory: try fewer rows, a smaller network or a smaller batch_size."
        )
        error = Failure(code="crashed", detail=detail).model_dump()
        connection.execute(change.values(status="failed", error=error, finished_at=Now()))
