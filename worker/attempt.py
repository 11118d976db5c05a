"""A slot's part in one run of a job: as the holder of its lease, or as a helper.

Training reports here and never waits for the database. A heartbeat thread
carries the news both ways.
"""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from sqlalchemy import Connection

from tabkiln.storage.database import UNAVAILABLE, Database
from tabkiln.storage.leases import Lease, LeaseLostError
from tabkiln.training.report import TrialReport

logger = logging.getLogger("tabkiln.worker")

_BEAT_SECONDS = 0.25  # also how soon a cancel is noticed


class StoppingError(Exception):
    """The worker is shutting down."""


class Part(ABC):
    def __init__(self, database: Database, lease: Lease, stopping: threading.Event) -> None:
        self.lease = lease
        self._database = database
        self._stopping = stopping
        self._progress = 0.0
        self._trials: list[TrialReport] = []  # that are not yet written
        self._offers: list[bool] = []
        self._lost = threading.Event()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heart.join()

    def progress(self, share: float) -> None:
        if self._lost.is_set():
            raise LeaseLostError
        if self._stopping.is_set():
            raise StoppingError
        self._progress = max(self._progress, share)

    def trial_grew(self, trial: TrialReport) -> None:
        self._trials.append(trial)

    def trial_ended(self, trial: TrialReport) -> None:
        self._trials.append(trial)

    def offer_work(self, is_open: bool) -> None:
        self._offers.append(is_open)

    @abstractmethod
    def _beat(self) -> None:
        """Raises LeaseLostError if this slot should stop."""

    def _keep_beating(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            try:
                self._beat()
            except LeaseLostError:
                self._lost.set()
                return
            except UNAVAILABLE as error:
                logger.warning("A heartbeat failed: %r", getattr(error, "orig", error))


class Attempt(Part):
    def __init__(
        self, database: Database, lease: Lease, stopping: threading.Event, cores: str
    ) -> None:
        super().__init__(database, lease, stopping)
        self._cores = cores
        self._offers_written = 0
        self._writing = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A transaction that begins by proving, and renewing, the lease."""
        with self._writing:
            unwritten = self._trials.copy()
            with self._database.write() as connection:
                self.lease.renew(connection, round(self._progress, 4), unwritten)
                yield connection
            del self._trials[: len(unwritten)]

    def offer_work(self, is_open: bool) -> None:
        super().offer_work(is_open and self.lease.spec["kind"] == "train")  # helpers join no other

    def _beat(self) -> None:
        # Each new offer is written, even if it repeats the last: a helper may have withdrawn that.
        offers = self._offers[self._offers_written :]
        with self.transaction() as connection:
            if offers:
                self.lease.offer_work(connection, self._cores if offers[-1] else None)
        self._offers_written += len(offers)


class Help(Part):
    """A helper's results go on the shelf, and the lease's holder reports them."""

    def _beat(self) -> None:
        with self._database.read() as connection:
            if not self.lease.may_help(connection):
                raise LeaseLostError
