"""Chores: waking workers, recovering dead workers' jobs, tending models and policies, tidying.

Every API process runs one. They need no leader: each step is safe to do twice.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tabkiln.errors import TabkilnError
from tabkiln.live.catalog import Catalog
from tabkiln.live.rewarding import give_defaults
from tabkiln.live.sampler import Sampler
from tabkiln.settings import Settings
from tabkiln.specs import ShiftSpec
from tabkiln.storage import broker, jobs, leases, policies, remembered, replies, streams, watches
from tabkiln.storage.database import UNAVAILABLE, Database
from tabkiln.storage.files import FileStore

from .admission import admit

logger = logging.getLogger("tabkiln.sweeper")

_TICK_SECONDS = 0.5
_TIDY_SECONDS = 3600
_GAP_SECONDS = 5
_IDLE_SECONDS = 10


class Sweeper:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        files: FileStore,
        catalog: Catalog,
        sampler: Sampler,
        pause: Callable[[], None],
    ) -> None:
        self._catalog, self._sampler, self._pause = catalog, sampler, pause
        self._database = database
        self._files = files
        self._celery = broker.connect(settings)
        self._lease_seconds = settings.lease_seconds
        self._nudged = threading.Event()
        self._stopped = threading.Event()
        # The wall clock, because the monotonic one stands still while a laptop sleeps.
        self._last_look = time.time()
        self._patient_until = 0.0

    def nudge(self) -> None:
        """A job was just committed. The request does not wait for the broker, which may be down."""
        self._nudged.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        chores = [
            (self._wake_workers, _TICK_SECONDS, self._nudged),
            (self._recover_jobs, _TICK_SECONDS, self._stopped),
            (self._save_models, 1, self._stopped),
            (self._give_defaults, _TICK_SECONDS, self._stopped),
            (self._watch, 1, self._stopped),
            (self._tidy, _TIDY_SECONDS, self._stopped),
        ]
        threads = [threading.Thread(target=self._repeat, args=chore) for chore in chores]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            self._nudged.set()
            for thread in threads:
                thread.join()
            with suppress(*UNAVAILABLE):  # so that the next start has no log to replay
                self._catalog.save_idle(self._database, 0)

    def _repeat(self, chore: Callable[[], None], seconds: float, sooner: threading.Event) -> None:
        failing = False
        while not self._stopped.is_set():
            try:
                chore()
                failing = False
            except Exception as error:  # an outage must not end the thread, or flood the log
                if not failing:
                    logger.warning("%s failed, and will be retried: %r", chore.__name__, error)
                failing = True
            if not self._stopped.is_set():
                sooner.wait(seconds)

    def _wake_workers(self) -> None:
        self._nudged.clear()
        with self._database.read() as connection:
            wanted = jobs.workers_wanted(connection)
        if wanted:
            broker.top_up(self._celery, wanted)

    def _recover_jobs(self) -> None:
        with self._database.read() as connection:
            lapsed = leases.any_lapsed(connection)
        now = time.time()
        if now - self._last_look > _GAP_SECONDS:
            # Whatever held this process up (sleep, a database outage) held up the heartbeats too.
            self._patient_until = now + self._lease_seconds
        self._last_look = now
        if lapsed and now >= self._patient_until:
            with self._database.write() as connection:
                leases.recover_lapsed(connection)
            self.nudge()

    def _save_models(self) -> None:
        self._catalog.save_idle(self._database, _IDLE_SECONDS)

    def _give_defaults(self) -> None:
        """In turns, until none is left, so that one policy's backlog holds up no other."""
        failed: set[str] = set()
        while not self._stopped.is_set():
            with self._database.read() as connection:
                names = set(policies.with_overdue_decisions(connection)) - failed
            for name in names:
                try:
                    give_defaults(self._database, self._catalog, name, self._pause)
                except TabkilnError as error:
                    logger.warning("The policy %s cannot be given its defaults: %s", name, error)
                    failed.add(name)
            if not names or self._stopped.wait(0.01):  # which lets rewards have the policy's turn
                return

    def _watch(self) -> None:
        self._sampler.flush()
        with self._database.read() as connection:
            names = watches.due(connection)
        for name in names:
            with self._database.write() as connection:
                try:
                    if watches.claim(connection, name):
                        admit(connection, ShiftSpec(kind="shift", model=name, correction="none"))
                except TabkilnError as error:
                    logger.warning("The watched model %s cannot be checked: %s", name, error)
            self.nudge()

    def _tidy(self) -> None:
        with self._database.write() as connection:
            replies.forget_old(connection)
            streams.forget_old(connection)
            remembered.forget_expired(connection)
        self._files.tidy()
        shelved = self._files.shelved_jobs()  # first, so that a job that starts now is not missed
        with self._database.read() as connection:
            ended = shelved - jobs.unfinished(connection)
        for job_id in ended:
            self._files.clear_shelf(job_id)
