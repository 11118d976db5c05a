"""Updates that are learned one after another, and then committed together.

Learning comes first, so the log only ever holds lessons that are known to work, and each reply is
committed with its effect. The model's turn is held throughout, but not the database's write lock.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from tabkiln.errors import BadRowError, ConflictError, TabkilnError, quoted
from tabkiln.live import notes, versions
from tabkiln.live.catalog import Catalog
from tabkiln.live.ledger import Ledger, OvertakenError, until_not_overtaken
from tabkiln.live.replica import Pupil, Replica
from tabkiln.live.updates import Update
from tabkiln.model.stored import Stored
from tabkiln.model.target import Classes
from tabkiln.online import snapshots
from tabkiln.online.forecasts import Forecast
from tabkiln.online.learner import Learner
from tabkiln.online.lessons import Lesson
from tabkiln.online.model import OnlineModel
from tabkiln.online.replay import BLOCK_ROWS
from tabkiln.online.scores import Period, Scoreboard
from tabkiln.resources import Receipt
from tabkiln.storage import (
    references,
    registry,
    remembered,
    scoreboards,
    streams,
)
from tabkiln.storage.database import Database
from tabkiln.storage.references import Head, VersionKey
from tabkiln.storage.replies import KeyReusedError
from tabkiln.storage.streams import Position
from tabkiln.tables.table import Floats, Record, RecordTable

_NEW = 0  # stands for the number of the version that this sitting will add


def teach(
    database: Database,
    catalog: Catalog,
    reference: str,
    updates: Sequence[Update],
    pause: Callable[[], None],
) -> list[Receipt | TabkilnError]:
    """Each update is accepted or refused whole. Those accepted are on disk when this returns."""

    def attempt() -> list[Receipt | TabkilnError]:
        with database.turn(references.name_in(reference)) as connection:
            head = references.resolve(connection, reference)
            entry = catalog.entry(connection, head)
            with (
                entry.pupil(connection, head)
                if isinstance(entry, Replica)
                else nullcontext(Pupil(Learner.start(entry.encoder, entry.target, entry)))
            ) as pupil:
                sitting = _Sitting(connection, reference, head, pupil, pause)
                ledger = Ledger(connection, Receipt, (update.claim for update in updates))
                outcomes = [ledger.once(x.claim, partial(sitting.take, x)) for x in updates]
                sitting.commit(database, ledger)
                return outcomes

    return until_not_overtaken(attempt)


@dataclass
class _Changes:
    lessons: dict[int, Stored] = field(default_factory=dict)
    boards: dict[int, Scoreboard | None] = field(default_factory=dict)
    periods: dict[int, list[Period]] = field(default_factory=lambda: defaultdict(list))
    positions: dict[str, Position] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)
    has_new_classes: bool = False


class _Sitting:
    def __init__(
        self,
        connection: Connection,
        reference: str,
        head: Head,
        pupil: Pupil[OnlineModel],
        pause: Callable[[], None],
    ) -> None:
        self._connection, self._reference, self._head = connection, reference, head
        self._pupil, self._pause, self._name = pupil, pause, head.key.name
        self._version = head.key.version if head.is_online else _NEW
        self._first = None if head.is_online else snapshots.dump(pupil.learner)
        self._changes = _Changes()

    def take(self, update: Update) -> Receipt:
        self._check_open()
        receipt = self._take_labels(update) if update.labels else self._take_rows(update)
        self._changes.receipts.append(receipt)
        return receipt

    def _check_open(self) -> None:
        head = self._head
        if head.frozen:
            raise ConflictError(
                f"The alias {quoted(head.alias)} is frozen, and takes no updates until "
                "a version is promoted to it again without `frozen`."
            )
        if not head.is_online and isinstance(head.selector, int):
            raise ConflictError(
                f"{head.key} was made by a job and never changes. Send updates through an alias."
            )

    def _take_rows(self, update: Update) -> Receipt:
        skipped = self._already_learned(update)
        receipt = self._receipt(self._version)
        if rows := update.rows[skipped:]:
            lags = np.arange(len(rows)) % (BLOCK_ROWS if update.is_flowing else len(rows))
            try:
                lesson = self._read(rows, lags, update.new_classes)
            except BadRowError as error:
                raise error.after(skipped) from None
            tallies, alarms = self._predict_and_learn(lesson)
            self._score(self._version, tallies, alarms)
            receipt = self._receipt(self._version, tallies, alarms)
        if update.stream is not None:
            positions = self._changes.positions
            if rows:
                positions[update.stream] = Position(
                    update.offset + len(update), *update.digests[-1:]
                )
            receipt.offset = positions[update.stream].rows
        return receipt

    def _already_learned(self, update: Update) -> int:
        if (stream := update.stream) is None:
            return 0
        positions = self._changes.positions
        if stream not in positions:
            positions[stream] = streams.position(self._connection, self._name, stream)
        rows, digest = positions[stream]
        if (skipped := rows - update.offset) < 0:
            raise ConflictError(
                f"The stream {quoted(stream)} has {rows} rows, so an offset of {update.offset} "
                f"would leave a gap. Resume from {rows}."
            )
        if 0 < skipped <= len(update.digests) and update.digests[skipped - 1] != digest:
            raise KeyReusedError
        return skipped

    def _predict_and_learn(self, lesson: Lesson) -> tuple[Floats, NDArray[np.bool_]]:
        model = self._pupil.model
        known = np.concatenate([[model.last_label], lesson.truth])
        last_labels = known[np.arange(len(lesson.lags)) - lesson.lags]
        # The learner itself predicts only a block at a time.
        whole = model.blend(lesson.rows) if lesson.lags[-1] >= BLOCK_ROWS else None
        outcome = self._pupil.learn(lesson, self._pause)
        blended = outcome.blended if whole is None else whole
        forecast = Forecast.online(model, lesson.rows, blended, last_labels)
        return forecast.tallies(model.target, lesson.truth), outcome.alarms

    def _take_labels(self, update: Update) -> Receipt:
        answered = notes.find(self._connection, self._name, update.labels, self._changes.labels)
        if not answered:
            return self._receipt(self._version)
        model = self._pupil.model
        rows = [each.note.row | {model.target.name: each.late.label} for each in answered]
        lags = np.array([max(0, model.step + i - x.note.step) for i, x in enumerate(answered)])
        scored = notes.score(answered)
        try:
            lesson = self._read(rows, lags, update.new_classes)
        except BadRowError as error:
            raise BadRowError(answered[error.row - 1].place, error.cause) from None
        alarms = self._pupil.learn(lesson, self._pause).alarms
        predictors = np.array([each.version for each in answered])
        for version in np.unique(predictors).tolist():
            self._score(version, scored[predictors == version], alarms[predictors == version])
        self._changes.labels |= {each.late.id: each.text for each in answered}
        return self._receipt(answered[-1].version, scored, alarms)

    def _read(self, rows: Sequence[Record], lags: NDArray[np.int64], new_classes: bool) -> Lesson:
        """Past this, the update is accepted."""
        model = self._pupil.model
        lesson = Lesson.read(model, RecordTable(rows), lags, new_classes)
        self._changes.lessons[model.step] = lesson.dump()
        self._changes.has_new_classes |= bool(lesson.news.classes)
        self._pupil.learner.make_room(lesson.news)
        return lesson

    def _board(self, version: int) -> Scoreboard | None:
        boards = self._changes.boards
        if version not in boards:
            key = VersionKey(self._name, version)
            boards[version] = scoreboards.read(self._connection, key) if version else Scoreboard()
        return boards[version]

    def _score(self, version: int, tallies: Floats, alarms: NDArray[np.bool_]) -> None:
        if board := self._board(version):
            step = self._pupil.model.step if version == self._version else 0
            self._changes.periods[version] += board.add(tallies, alarms, step)

    def _receipt(
        self, scored: int, tallies: Floats | None = None, alarms: NDArray[np.bool_] | None = None
    ) -> Receipt:
        model = self._pupil.model
        return Receipt(
            model=self._name,
            version=self._head.key.version,
            step=model.step,
            learned=0 if tallies is None else len(tallies),
            loss=None if tallies is None else tallies[:, 0, 1].mean(),
            metrics=(self._board(scored) or Scoreboard()).total.metrics(model.target.task),
            drift=alarms is not None and bool(alarms.any()),
            offset=None,
        )

    def commit(self, database: Database, ledger: Ledger[Receipt]) -> None:
        if self._changes.lessons or ledger.new:
            with database.write(self._connection) as connection:
                if self._changes.lessons:
                    self._write_lessons(self._start_version() if self._first else self._head.key)
                ledger.write(connection)

    def _start_version(self) -> VersionKey:
        references.lock(self._connection, self._name)
        if (
            self._first is None
            or references.resolve(self._connection, self._reference) != self._head
        ):
            raise OvertakenError
        key = versions.branch(self._connection, self._head, self._pupil.model, self._first, 0)
        for receipt in self._changes.receipts:
            receipt.version = key.version
        return key

    def _write_lessons(self, key: VersionKey) -> None:
        connection, changes, model = self._connection, self._changes, self._pupil.model
        own = self._board(self._version) or Scoreboard()
        learned = model.step - self._head.step
        if not scoreboards.write(connection, key, own, changes.periods[self._version], learned):
            raise OvertakenError
        for version, board in changes.boards.items():
            if board and version != self._version:
                other = VersionKey(self._name, version)
                scoreboards.write(connection, other, board, changes.periods[version], 0)
        self._pupil.record(connection, key, changes.lessons)
        if changes.has_new_classes and isinstance(model.target, Classes):
            registry.set_classes(connection, key, model.target.labels)
        streams.advance(connection, self._name, changes.positions)
        remembered.settle(connection, changes.labels)
