"""The one way from a request's rows to its answer. Each protocol only reads and writes a body.

Small requests are answered on the event loop, and those that arrive together go through the model
as one. Anything else goes to a thread, and gives way to them.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Self, TypeVar

import anyio
import numpy as np
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError, NotFoundError, TooLargeError
from tabkiln.live import answers, notes
from tabkiln.live.answers import Served
from tabkiln.live.catalog import Catalog
from tabkiln.live.sampler import Sampler
from tabkiln.model.model import Prediction
from tabkiln.model.target import Target, limit_answers
from tabkiln.online.forecasts import foresee
from tabkiln.settings import Settings
from tabkiln.specs import MAX_BATCH_ROWS, Label
from tabkiln.storage import references, remembered, replies
from tabkiln.storage.database import Database
from tabkiln.storage.references import Head, VersionKey
from tabkiln.storage.replies import Claim
from tabkiln.tables.levels import UNKNOWN
from tabkiln.tables.table import Floats, RecordTable, Table

from .foreground import Foreground
from .futures import settle

Reply = TypeVar("Reply")

_SMALL_BYTES = 16_384
_SMALL_WORK = 50_000_000  # multiplications: about a millisecond's
_BULK_BYTES = 1 << 20
_THREADS = 2  # for each size of large body: more would only contend for the GIL
_MOST_JOINED = 128


@dataclass
class Question:
    table: Table
    interval: float | None = None
    remember: bool = False
    claim: Claim | None = None  # for remembering
    warnings: list[str] = field(default_factory=list)


class Answer(NamedTuple):
    key: VersionKey
    step: int
    target: Target
    prediction: Prediction
    ids: list[str] | None = None


class _Remembered(BaseModel):
    """An answer in the form that is kept for a repeat of its idempotency key."""

    version: int
    step: int
    target: Target
    ids: list[str]
    values: list[Label]
    warnings: list[str]
    probabilities: list[list[float]] | None
    intervals: list[list[float]] | None

    @classmethod
    def of(cls, answer: Answer, ids: list[str]) -> Self:
        made = {
            n: x.tolist() if isinstance(x, np.ndarray) else x
            for n, x in vars(answer.prediction).items()
        }
        return cls(
            version=answer.key.version, step=answer.step, target=answer.target, ids=ids, **made
        )

    def answer(self, name: str) -> Answer:
        arrays = (None if x is None else np.array(x) for x in (self.probabilities, self.intervals))
        prediction = Prediction(self.values, self.warnings, *arrays)
        return Answer(VersionKey(name, self.version), self.step, self.target, prediction, self.ids)


Read = Callable[[list[str]], Question]  # given the model's input columns
_Waiting = list[tuple[Read, asyncio.Future[Answer | None]]]


class Predictor:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        catalog: Catalog,
        sampler: Sampler,
        foreground: Foreground,
    ) -> None:
        self._settings, self._database, self._catalog = settings, database, catalog
        self._sampler, self._foreground = sampler, foreground
        self._queues: dict[str, tuple[_Waiting, asyncio.Task[None]]] = {}
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._bulk_threads = anyio.CapacityLimiter(_THREADS)

    async def serve(
        self,
        reference: str,
        size: int,
        read: Read,
        write: Callable[[Answer], Reply],
        is_json: bool = True,
    ) -> Reply:
        """`size` is of the body. `is_json` says that reading and writing a small one are quick."""
        if size > _BULK_BYTES:
            head, model = await self.model(reference)
            return await anyio.to_thread.run_sync(
                lambda: write(self._alone(head, model, read, self._foreground.give_way)),
                limiter=self._bulk_threads,
            )
        with self._foreground.work():
            if is_json and size <= _SMALL_BYTES and (answer := await self._join(reference, read)):
                return write(answer)
            head, model = await self.model(reference)
            return await anyio.to_thread.run_sync(
                lambda: write(self._alone(head, model, read, lambda: None)),
                limiter=self._threads if size > _SMALL_BYTES else None,
            )

    async def model(self, reference: str) -> tuple[Head, Served]:
        """As of now: every alias that has been moved, and every update, shows."""
        head = await references.glance_at(self._database.glance, reference)
        if head and (model := self._catalog.ready(head)):
            return head, model
        return await run_in_threadpool(self._load, reference)

    def _load(self, reference: str) -> tuple[Head, Served]:
        with self._database.read() as connection:
            head = references.resolve(connection, reference)
            try:
                return head, self._catalog.model(connection, head)
            except NotFoundError:  # the alias has moved on since, and the version has been deleted
                head = references.resolve(connection, reference)
                return head, self._catalog.model(connection, head)

    def _join(self, reference: str, read: Read) -> asyncio.Future[Answer | None]:
        """None if the request turns out to need a thread."""
        if reference not in self._queues:
            waiting = _Waiting()
            self._queues[reference] = waiting, asyncio.create_task(self._drain(reference, waiting))
        answer = asyncio.Future[Answer | None]()
        self._queues[reference][0].append((read, answer))
        return answer

    async def _drain(self, reference: str, waiting: _Waiting) -> None:
        while batch := waiting[:_MOST_JOINED]:
            del waiting[:_MOST_JOINED]
            outcomes: Sequence[Answer | Exception | None]
            try:
                head, model = await self.model(reference)  # after these requests have all arrived
                outcomes = self._together(head, model, [read for read, _ in batch])
            except Exception as error:  # each request reports it
                outcomes = [error] * len(batch)
            settle([answer for _, answer in batch], outcomes)
            if waiting:
                await asyncio.sleep(0)
        del self._queues[reference]

    def _together(
        self, head: Head, model: Served, reads: list[Read]
    ) -> list[Answer | Exception | None]:
        outcomes: list[Answer | Exception | None] = [None] * len(reads)
        asked: dict[int, Question] = {}
        for place, read in enumerate(reads):
            try:
                question = read(model.encoder.names)
                if not question.remember and question.table.rows * model.work <= _SMALL_WORK:
                    asked[place] = question
            except Exception as error:
                outcomes[place] = error
        shared = _shared_blends(model, [question.table for question in asked.values()])
        for (place, question), own in zip(asked.items(), shared, strict=True):
            try:
                blended, warnings = (
                    (own, []) if own is not None else answers.blend(model, question.table)
                )
                prediction = model.read_out(blended, question.interval, warnings)
                outcomes[place] = self._answer(head, model, question, prediction)
            except Exception as error:
                outcomes[place] = error
        return outcomes

    def _alone(self, head: Head, model: Served, read: Read, pause: Callable[[], None]) -> Answer:
        question = read(model.encoder.names)
        limit_answers(model.target, question.table.rows)
        if question.remember:
            return self._remember(head, model, question)
        blended, warnings = answers.blend(model, question.table, pause)
        return self._answer(
            head, model, question, model.read_out(blended, question.interval, warnings)
        )

    def _answer(
        self, head: Head, model: Served, question: Question, prediction: Prediction
    ) -> Answer:
        self._sampler.offer(head.key.name, question.table, model.encoder)
        prediction.warnings[:0] = question.warnings
        return Answer(head.key, model.step, model.target, prediction)

    def _remember(self, head: Head, model: Served, question: Question) -> Answer:
        table = model.encoder.adopt(question.table)
        if table.rows > MAX_BATCH_ROWS:
            raise TooLargeError(
                f"At most {MAX_BATCH_ROWS:,} rows can be remembered in one request."
            )
        prediction, forecast = foresee(model, table, question.interval)
        answer = self._answer(head, model, question, prediction)
        written = notes.write(table.as_records(), model.target, answer.step, forecast)
        with self._database.write() as connection:

            def keep() -> list[str]:
                return remembered.add(
                    connection, head.key, written, self._settings.remember_days * 86_400
                )

            if question.claim is None:
                return answer._replace(ids=keep())
            text = replies.once(
                connection, question.claim, lambda: _Remembered.of(answer, keep()).model_dump_json()
            )
        return _Remembered.model_validate_json(text).answer(head.key.name)


def _shared_blends(model: Served, tables: list[Table]) -> list[Floats | None]:
    """Each table's answers from one pass, or None for one with a fault or a warning to report."""
    if len(tables) > 1:
        with suppress(InvalidInputError):
            joined = RecordTable([row for table in tables for row in table.as_records()])
            encoded = model.encode(model.encoder.adopt(joined))
            blended, unknown = model.answer(encoded), (encoded.codes == UNKNOWN).any(axis=1)
            spans = map(
                slice,
                accumulate((t.rows for t in tables), initial=0),
                accumulate(t.rows for t in tables),
            )
            return [
                None
                if encoded.infinite or (encoded.unseen and unknown[rows].any())
                else blended[rows]
                for rows in spans
            ]
    return [None] * len(tables)
