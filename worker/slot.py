"""Claims a job, runs it, and records how it ended. With none to claim, helps another worker."""

import logging
import threading
from contextlib import suppress

from tabkiln.errors import NotFoundError, TabkilnError, is_disk_full
from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.resources import Failure
from tabkiln.settings import Settings
from tabkiln.storage import jobs, leases
from tabkiln.storage.database import UNAVAILABLE, Database
from tabkiln.storage.files import FileStore
from tabkiln.storage.leases import Lease, LeaseLostError
from tabkiln.training.hardware import Hardware
from tabkiln.training.lanes import LaneKilledError

from . import applying, decisions, finetune, shift, train
from .attempt import Attempt, Help, StoppingError
from .workshop import Workshop

logger = logging.getLogger("tabkiln.worker")

_HANDLERS = {
    "train": train.run,
    "finetune": finetune.run,
    "shift": shift.run,
    "predict": applying.predict,
    "evaluate": applying.evaluate,
    "export": applying.export,
    "start_policy": decisions.start,
    "export_decisions": decisions.export,
    "off_policy": decisions.evaluate,
}


class Slot:
    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        use_one_thread_a_call()
        self._lease_seconds = settings.lease_seconds
        self._stopping = stopping
        self._database = Database(settings)
        self._files = FileStore(settings)
        hardware = Hardware(settings.device, settings.cores)
        # Helpers share a job's shelf, which a bucket does not hold. Workers of one name never help.
        self._cores = "bucket" if settings.bucket_url else hardware.name
        self._workshop = Workshop(self._database, self._files, hardware)

    def work(self) -> None:
        with self._database.write() as connection:
            own = leases.claim(connection, self._lease_seconds)
            shared = None if own else leases.find_shared(connection, self._cores)
        if own:
            self._run(own)
        elif shared:
            self._help(shared)

    def _run(self, lease: Lease) -> None:
        attempt = Attempt(self._database, lease, self._stopping, self._cores)
        with suppress(LeaseLostError), attempt:
            try:
                _HANDLERS[lease.spec["kind"]](self._workshop, attempt)
            except (LeaseLostError, *UNAVAILABLE):
                raise  # the job is no longer ours, or the sweeper will queue it again
            except StoppingError:
                with attempt.transaction() as connection:
                    lease.release(connection)
            except LaneKilledError:
                with attempt.transaction() as connection:
                    lease.crash(connection)
            except Exception as error:
                with attempt.transaction() as connection:
                    lease.fail(connection, _failure(error, lease.job_id))
        self._clear_if_ended(lease)

    def _help(self, lease: Lease) -> None:
        # The shelf goes when the job ends, and the holder meets any fault in the job for itself.
        endings = (LeaseLostError, StoppingError, FileNotFoundError, TabkilnError, LaneKilledError)
        with suppress(*endings), Help(self._database, lease, self._stopping) as part:
            train.assist(self._workshop, part)
            with self._database.write() as connection:
                lease.offer_work(connection, None)
        self._clear_if_ended(lease)

    def _clear_if_ended(self, lease: Lease) -> None:
        job, job_id = None, lease.job_id
        with suppress(NotFoundError), self._database.read() as connection:
            job = jobs.get(connection, job_id)
        if job is None or job.has_ended:
            self._files.tidy()
            logger.info(
                "A job ended", extra={"facts": {"job": job_id, "status": job and job.status}}
            )
            self._files.clear_shelf(job_id)
            self._files.remove_outputs(
                job_id, job.attempt - bool(job.result) if job else lease.attempt
            )


def _failure(error: Exception, job_id: str) -> Failure:
    if isinstance(error, TabkilnError):
        return Failure(code=error.code, detail=str(error))
    if isinstance(error, MemoryError):
        detail = "The worker ran out of memory. Try a smaller network or a smaller batch_size."
        return Failure(code="out_of_memory", detail=detail)
    if is_disk_full(error):
        return Failure(code="disk_full", detail="The worker's disk is full.")
    logger.error("A job failed", exc_info=error, extra={"facts": {"job": job_id}})
    return Failure(code="internal", detail="The worker met a fault of its own. Its log has more.")
