import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from tabkiln.errors import BusyError, ConflictError, InvalidInputError, NotFoundError
from tabkiln.resources import Job, Page, Status
from tabkiln.specs import JobSpec
from tabkiln.storage import jobs
from tabkiln.tables.writing import csv_chunks
from tabkiln.training.report import TrialReport

from ..admission import admit
from ..context import Cursor, Idempotent, Limit, Services, Shared

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_PARQUET, _BYTES = "application/vnd.apache.parquet", "application/octet-stream"
_OUTPUTS: dict[str, Any] = {"text/csv": {}, _PARQUET: {}, _BYTES: {}}


def _find(job_id: str, services: Shared) -> Job:
    with services.database.read() as connection:
        return jobs.get(connection, job_id)


Found = Annotated[Job, Depends(_find)]


@router.post("", status_code=202)
def submit_job(spec: JobSpec, response: Response, services: Shared, change: Idempotent) -> Job:
    """Queue a job. A spec that can already be seen to be wrong is refused."""
    if spec.kind == "shift" and spec.dataset is None:
        services.sampler.flush()

    def submit(connection: Connection) -> Job:
        if jobs.queued(connection) >= (most := services.settings.max_queued_jobs):
            raise BusyError(f"The queue is at its limit of {most:,} jobs.")
        return admit(connection, spec)

    job = change.commit(spec.model_dump_json(), Job, submit)
    services.sweeper.nudge()
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    services: Shared,
    cursor: Cursor = None,
    limit: Limit = 100,
    kind: str | None = None,
    status: Status | None = None,
    model: Annotated[
        str | None, Query(description="The version that a job was given, as `name@3`.")
    ] = None,
) -> Page[Job]:
    """Newest first."""
    with services.database.read() as connection:
        return jobs.page(connection, cursor, limit, kind=kind, status=status, model=model)


@router.get("/{job_id}")
async def get_job(
    job: Found, services: Shared, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> Job:
    """With `wait`, answers when the job ends or after that many seconds."""
    return [job async for job in _watch(job, services, wait)][-1]


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(job: Found, services: Shared) -> AsyncIterator[ServerSentEvent]:
    """The job, now and at each change. The stream closes when the job has ended."""
    async for state in _watch(job, services, float("inf")):
        yield ServerSentEvent(data=state)


async def _watch(job: Job, services: Services, seconds: float) -> AsyncIterator[Job]:
    yield job
    start = time.monotonic()
    while not job.has_ended and (waited := time.monotonic() - start) < seconds:
        # Often at first and then less so: the delay stays a small share of the wait.
        await asyncio.sleep(min(0.02 + waited / 100, 0.25, seconds - waited))
        previous, job = job, await run_in_threadpool(_find, job.id, services)
        if job != previous:
            yield job


@router.get("/{job_id}/trials")
def list_trials(
    job_id: str,
    services: Shared,
    cursor: Cursor = None,
    limit: Limit = 1000,
    running: Annotated[
        bool, Query(description="Add unfinished trials, with their curves so far.")
    ] = False,
) -> Page[TrialReport]:
    """Each candidate's scores and learning curve, added as it ends."""
    with services.database.read() as connection:
        return jobs.trial_page(connection, job_id, cursor, limit, running)


@router.get("/{job_id}/output", response_class=Response, responses={200: {"content": _OUTPUTS}})
def get_output(
    job: Found, services: Shared, format: Literal["csv", "parquet", "onnx"] = "csv"
) -> Response:
    """The job's table, or an export's ONNX file."""
    if job.status != "succeeded":
        raise ConflictError(f"The job has no output, because its status is {job.status}.")
    if (path := services.files.output(job.id, job.attempt)) is None:
        raise NotFoundError(f"This {job.kind} job made no table.")
    if format == "onnx" and job.kind != "export":
        raise InvalidInputError("format: only an export job makes an ONNX file.")
    if job.kind == "export":
        return FileResponse(path, filename=f"{job.id}.onnx", media_type=_BYTES)
    headers = {"Content-Disposition": f'attachment; filename="{job.id}.{format}"'}
    if format == "parquet":
        return FileResponse(path, headers=headers, media_type=_PARQUET)
    return StreamingResponse(
        csv_chunks(pl.scan_parquet(path, glob=False)), 200, headers, "text/csv"
    )


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, services: Shared) -> None:
    """With its trials and its output. A version that it made stays."""
    with services.database.write() as connection:
        job = jobs.remove(connection, job_id)
    services.files.remove_outputs(job.id, job.attempt)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, change: Idempotent) -> Job:
    """The job is cancelled at once and registers nothing."""
    return change.commit("", Job, lambda connection: jobs.cancel(connection, job_id))
