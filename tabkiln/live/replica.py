"""One process's copy of an online version or a policy: its newest snapshot and later lessons."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Generic

from sqlalchemy import Connection

from tabkiln.errors import UnreadableModelError
from tabkiln.model.stored import Stored
from tabkiln.online import snapshots
from tabkiln.online.lessons import Lesson
from tabkiln.online.replay import Outcome, Replayer, Taught
from tabkiln.storage import log
from tabkiln.storage.database import Database
from tabkiln.storage.references import Head, VersionKey

_REPLAY_SECONDS = 0.5  # of learning between snapshots, which is what a restart has to repeat
_GROWTH, _LEAST_ROWS = 1.25, 250  # a young version gets more, so that there are some to go back to


class Pupil(Generic[Taught]):
    """A learner, and how much of its work is in no snapshot."""

    def __init__(self, learner: Replayer[Taught]) -> None:
        self.learner = learner
        self.saved_step = learner.model.step
        self.learned_at = time.monotonic()
        self._unsaved_seconds = 0.0

    @property
    def model(self) -> Taught:
        return self.learner.model

    def learn(self, lesson: Lesson, pause: Callable[[], None] = lambda: None) -> Outcome:
        start = time.thread_time()
        outcome = self.learner.learn(lesson, pause)
        self._unsaved_seconds += time.thread_time() - start
        self.learned_at = time.monotonic()
        return outcome

    def record(
        self, connection: Connection, key: VersionKey, lessons: Mapping[int, Stored]
    ) -> None:
        """Log what it has just learned, unless it is time for a snapshot, which would trim that."""
        has_grown = self.model.step >= _GROWTH * self.saved_step + _LEAST_ROWS
        if has_grown or self._unsaved_seconds > _REPLAY_SECONDS:
            self.save(connection, key)
        else:
            log.append(connection, key, lessons)

    def save(self, connection: Connection, key: VersionKey) -> None:
        log.add_snapshot(connection, key, self.model.step, snapshots.dump(self.learner))
        self.saved_step, self._unsaved_seconds = self.model.step, 0.0


class Replica(Generic[Taught]):
    def __init__(self, key: VersionKey, revive: Callable[[Stored], Replayer[Taught]]) -> None:
        self._key, self._revive = key, revive
        self._lock = threading.Lock()
        self._pupil: Pupil[Taught] | None = None
        self._served: Taught | None = None  # never ahead of what has been committed

    def ready(self, head: Head) -> Taught | None:
        served = self._served
        return served if served and served.step >= head.step else None

    def model(self, connection: Connection, head: Head) -> Taught:
        """The model at the head's step, or a later one."""
        while (served := self.ready(head)) is None:
            with self.pupil(connection, head):
                pass
        return served

    @contextmanager
    def pupil(self, connection: Connection, head: Head) -> Iterator[Pupil[Taught]]:
        """Up to date, and lent to one thread. What it learns must be committed within the block."""
        with self._lock:
            pupil, self._pupil = self._pupil, None  # so that any failure discards it
            pupil = self._caught_up(connection, head, pupil)
            self._serve(pupil)
            yield pupil
            self._serve(pupil)
            self._pupil = pupil

    def save_if_idle(self, database: Database, seconds: float) -> None:
        with self._lock:
            pupil = self._pupil
            is_unsaved = pupil and pupil.model.step > pupil.saved_step
            if pupil and is_unsaved and time.monotonic() - pupil.learned_at >= seconds:
                with database.write() as connection:
                    pupil.save(connection, self._key)

    def _serve(self, pupil: Pupil[Taught]) -> None:
        if self._served is None or self._served.step < pupil.model.step:
            self._served = pupil.model.frozen()

    def _caught_up(
        self, connection: Connection, head: Head, pupil: Pupil[Taught] | None
    ) -> Pupil[Taught]:
        # Another process's snapshot is preferred, which ends any difference in their rounding.
        if pupil is None or pupil.saved_step < (head.snapshot or 0):
            pupil = self._load(connection)
        while not self._replay(connection, pupil, head.step):
            tried, pupil = pupil, self._load(connection)  # the log has been trimmed meanwhile
            if pupil.saved_step <= tried.saved_step:
                raise UnreadableModelError(f"The log of {self._key} has a gap.")
        return pupil

    def _load(self, connection: Connection) -> Pupil[Taught]:
        return Pupil(self._revive(log.fetch_snapshot(connection, self._key)))

    def _replay(self, connection: Connection, pupil: Pupil[Taught], step: int) -> bool:
        if pupil.model.step < step:
            for start, entry in log.since(connection, self._key, pupil.model.step):
                if start != pupil.model.step:
                    break
                lesson = Lesson.load(entry)
                pupil.learner.make_room(lesson.news)
                pupil.learn(lesson)
        return pupil.model.step >= step
