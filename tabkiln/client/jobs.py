import io
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import polars as pl

from tabkiln.client import progress
from tabkiln.client.connection import PASSING, Connection, Patience, path
from tabkiln.client.errors import JobError, from_reply
from tabkiln.errors import TabkilnError
from tabkiln.resources import Job, Status
from tabkiln.training.report import TrialReport


class Jobs:
    """Jobs of every kind, by the fields of their specs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, kind: str, /, **spec: Any) -> Job:
        """Queue a job, and return at once."""
        return self._connection.call(Job, "POST", path("jobs"), json={"kind": kind, **spec})

    def run(self, kind: str, /, **spec: Any) -> Job:
        """Submit a job and wait for it. Ctrl-C cancels it."""
        job = self.submit(kind, **spec)
        try:
            return self.wait(job.id)
        except KeyboardInterrupt:
            with suppress(TabkilnError):  # it may have just ended
                self.cancel(job.id)
            raise

    def wait(self, job_id: str, timeout: float = math.inf) -> Job:
        """The job, once it has succeeded. Ctrl-C or a `TimeoutError` leaves it running."""
        deadline, is_shown = time.monotonic() + timeout, self._connection.shows_progress
        with progress.bar(is_shown, "Waiting", 1) as advance:
            while True:
                left = max(deadline - time.monotonic(), 0)
                job = self.get(job_id, wait=min(left, 0.2 if is_shown else 30))
                advance(job.progress, description=f"{job.kind} job {job.status}")
                if job.has_ended:
                    break
                if not left:
                    raise TimeoutError(f"The job {job_id} is {job.status} after {timeout:g} s.")
        if job.status != "succeeded":
            raise JobError(job)
        return job

    def get(self, job_id: str, wait: float = 0) -> Job:
        """With `wait`, when the job ends or after that many seconds, up to 60."""
        return self._connection.call(Job, "GET", path("jobs", job_id), query={"wait": wait})

    def events(self, job_id: str) -> Iterator[Job]:
        """The job, now and at each change, until it has ended."""
        connection, job = self._connection, self.get(job_id)
        yield job
        patience = Patience(connection.retry_seconds)
        while not job.has_ended:
            try:
                with connection.http.stream("GET", path("jobs", job_id, "events")) as reply:
                    if not reply.is_success:
                        reply.read()
                        if reply.status_code not in PASSING or not patience.wait():
                            raise from_reply(reply)
                    for line in filter(lambda line: line.startswith("data:"), reply.iter_lines()):
                        patience = Patience(connection.retry_seconds)
                        if (news := Job.model_validate_json(line.removeprefix("data:"))) != job:
                            yield (job := news)
            except httpx.TransportError as error:
                connection.recover(error, patience)

    def trials(self, job_id: str, *, running: bool = False) -> list[TrialReport]:
        """With `running`, also those that are still in training."""
        return self._connection.items(TrialReport, path("jobs", job_id, "trials"), running=running)

    def output(self, job_id: str) -> pl.DataFrame:
        """The job's table."""
        return pl.read_parquet(io.BytesIO(self.download(job_id, "parquet")))

    def download(self, job_id: str, format: str = "csv") -> bytes:
        """The job's table as `csv` or `parquet`, or an export's `onnx` file."""
        route = path("jobs", job_id, "output")
        return self._connection.send("GET", route, query={"format": format}).content

    def cancel(self, job_id: str) -> Job:
        return self._connection.call(Job, "POST", path("jobs", job_id, "cancel"))

    def delete(self, job_id: str) -> None:
        """With its trials and its output. A version that it made stays."""
        self._connection.send("DELETE", path("jobs", job_id))

    def list(
        self,
        limit: int | None = None,
        *,
        kind: str | None = None,
        status: Status | None = None,
        model: str | None = None,
    ) -> list[Job]:
        """Newest first. `model` is like `name@3`."""
        return self._connection.items(
            Job, path("jobs"), limit, kind=kind, status=status, model=model
        )
