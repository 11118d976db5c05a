"""Jobs as users see them: submitted, watched and cancelled. Workers go through `leases`."""

from uuid import uuid4

from sqlalchemy import Connection, func, insert, select, update

from tabkiln.errors import ConflictError, NotFoundError, quoted
from tabkiln.resources import Job, Page
from tabkiln.specs import JobSpec
from tabkiln.storage.database import Now
from tabkiln.storage.pages import newest_first, paged
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import UNFINISHED, jobs, trials
from tabkiln.training.report import TrialReport


def submit(connection: Connection, spec: JobSpec, model: VersionKey | None = None) -> Job:
    job_id = uuid4().hex
    connection.execute(
        insert(jobs).values(
            id=job_id,
            kind=spec.kind,
            dataset=getattr(spec, "dataset", None),
            model=model and str(model),
            spec=spec.model_dump(mode="json", exclude_unset=True),
            status="queued",
            progress=0,
            attempt=0,
            crashes=0,
            created_at=Now(),
        )
    )
    return get(connection, job_id)


def get(connection: Connection, job_id: str) -> Job:
    row = connection.execute(select(jobs).where(jobs.c.id == job_id)).mappings().first()
    if row is None:
        raise NotFoundError(f"There is no job with the id {quoted(job_id)}.")
    return Job.model_validate(row)


def page(connection: Connection, cursor: int | None, limit: int, **wanted: str | None) -> Page[Job]:
    conditions = [jobs.c[name] == value for name, value in wanted.items() if value is not None]
    return newest_first(connection, jobs, Job, cursor, limit, *conditions)


def cancel(connection: Connection, job_id: str) -> Job:
    """End the job now. Its worker finds at its next heartbeat that it has lost the lease."""
    connection.execute(
        update(jobs)
        .where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED))
        .values(status="cancelled", lease_ends=None, finished_at=Now())
    )
    job = get(connection, job_id)
    if job.status != "cancelled":
        raise ConflictError(f"The job cannot be cancelled, because it has {job.status}.")
    return job


def remove(connection: Connection, job_id: str) -> Job:
    if not (job := get(connection, job_id)).has_ended:
        raise ConflictError(f"The job is {job.status}. Cancel it, or wait for it to end.")
    connection.execute(jobs.delete().where(jobs.c.id == job_id))
    return job


def workers_wanted(connection: Connection) -> int:
    """One for each queued job, and one for each running job that has work to share."""
    sharing = (jobs.c.status == "running") & jobs.c.open_on.is_not(None)
    query = select(func.count()).where((jobs.c.status == "queued") | sharing)
    return connection.execute(query).scalar_one()


def queued(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(jobs.c.status == "queued")).scalar_one()


def unfinished(connection: Connection) -> set[str]:
    return set(connection.scalars(select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED))))


def trial_page(
    connection: Connection, job_id: str, cursor: int | None, limit: int, running: bool
) -> Page[TrialReport]:
    job = get(connection, job_id)
    query = select(trials.c.report).where(trials.c.job == job_id, trials.c.number > (cursor or 0))
    if not running:
        query = query.where(trials.c.report["status"].as_string() != "running")
    rows = connection.scalars(query.order_by(trials.c.number).limit(limit + 1))
    reports = [TrialReport.model_validate(row) for row in rows]
    for report in reports:
        if job.has_ended and report.status == "running":
            report.status = "stopped"
    return paged(reports, [report.number for report in reports], limit)
