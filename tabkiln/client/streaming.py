"""Sends lines to a model as one named stream, a part at a time.

Each part is a request that says where in the stream it starts, and the server skips what it has
already learned. So a part can be sent again after any failure, and only one need be kept.
"""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any
from uuid import uuid4

from tabkiln.client import progress
from tabkiln.client.connection import PASSING, Connection, Patience
from tabkiln.client.errors import from_problem
from tabkiln.client.lines import Lines
from tabkiln.client.tables import File
from tabkiln.resources import Receipt

_PART_BYTES = 2 << 20
_GATHERING_SECONDS = 0.05  # that a row may wait for others to share its request
_WAKING_SECONDS = 0.1  # once polars is imported, Ctrl-C does not end a wait for a lock
_NDJSON = {"Content-Type": "application/x-ndjson"}
_LINE = re.compile(r"Line ([0-9]+)(.*)", re.DOTALL)

Part = list[tuple[int, bytes]]


def stream(connection: Connection, route: str, lines: Lines, query: dict[str, Any]) -> Receipt:
    """`query` may name the stream, and the first line's place in it."""
    sender = _Sender(connection, route, lines, query | {"stream": query["stream"] or uuid4().hex})
    start = sender.send([]).offset if query["stream"] else 0
    try:
        with progress.bar(connection.shows_progress, "Learning", lines.total) as advance:
            _pump(lines, sender, advance)
    except BaseException as error:
        error.add_note(f"Rows that the server has acknowledged: {sender.sent:,}.")
        raise
    receipt = sender.receipt
    assert receipt is not None
    receipt.learned = (receipt.offset or 0) - (start or 0)  # with those whose reply was lost
    return receipt


def _pump(lines: Lines, sender: "_Sender", advance: progress.Advance) -> None:
    """One thread reads and another sends whatever has gathered meanwhile.

    So a slow source's rows go at once, and a fast one's go in bulk.
    """
    backlog = _Backlog()

    def drain() -> None:
        for part in backlog.parts():
            sender.send(part)
            advance(sender.sent)

    sending = _started(drain, backlog)
    try:
        if lines.suits_any_thread:  # so its silence does not hold back the news of a refusal
            reading = _started(lambda: backlog.fill(lines.numbered), backlog)
            _await(sending)
            _await(reading)
        else:  # an iterator, such as a cursor, may belong to the caller's thread
            backlog.fill(lines.numbered)
    finally:  # what was read is sent even if reading failed or was interrupted
        backlog.end()
        _await(sending)


def _started(work: Callable[[], None], backlog: "_Backlog") -> Future[None]:
    """On a daemon thread, unlike an executor's, so that a second Ctrl-C ends the process."""
    outcome = Future[None]()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)
        backlog.end()

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _await(outcome: Future[None]) -> None:
    while not wait([outcome], _WAKING_SECONDS).done:
        pass
    outcome.result()


class _Sender:
    def __init__(
        self, connection: Connection, route: str, lines: Lines, query: dict[str, Any]
    ) -> None:
        self._connection, self._route, self._lines, self._query = connection, route, lines, query
        self.sent = 0
        self.receipt: Receipt | None = None

    def send(self, part: Part) -> Receipt:
        """Returns one receipt for all the parts so far. Any bad line is raised by its own place."""
        file = File(b"".join(line for _, line in part))
        query = self._query | {"offset": self._query["offset"] + self.sent}
        patience = Patience(self._connection.retry_seconds)
        while True:
            reply = self._connection.send(
                "POST", self._route, file=file, query=query, headers=_NDJSON
            )
            answers = [json.loads(line) for line in reply.content.splitlines()]
            problem = answers.pop() if "error" in answers[-1] else None
            for receipt in map(Receipt.model_validate, answers):
                self.receipt = receipt.after(self.receipt) if self.receipt else receipt
            if problem is None:
                self.sent += len(part)
                assert self.receipt is not None
                return self.receipt
            if problem["status"] not in PASSING or not patience.wait():
                self.sent += problem["line"] - 1
                line = _LINE.fullmatch(problem["detail"])
                if line is None:
                    raise from_problem(problem)
                raise self._lines.fault(part[int(line[1]) - 1][0], line[2])


class _Backlog:
    """The lines that have been read and not yet sent: one part's worth at most."""

    def __init__(self) -> None:
        self._part: Part = []
        self._bytes = 0
        self._has_ended = False
        self._changed = threading.Condition()

    def fill(self, numbered: Iterable[tuple[int, bytes]]) -> None:
        changed = self._changed
        for item in numbered:
            with changed:
                self._part.append(item)
                self._bytes += len(item[1])
                if len(self._part) == 1 or self._bytes >= _PART_BYTES:
                    changed.notify()
                while self._bytes >= _PART_BYTES and not self._has_ended:
                    changed.wait(_WAKING_SECONDS)
                if self._has_ended:
                    return

    def parts(self) -> Iterator[Part]:
        """The first may be empty, so that a wrong name is found while a source is still silent."""
        changed = self._changed
        while True:
            with changed:
                changed.wait_for(
                    lambda: self._bytes >= _PART_BYTES or self._has_ended, _GATHERING_SECONDS
                )
                part, self._part, self._bytes = self._part, [], 0
                changed.notify()
            yield part
            with changed:
                changed.wait_for(lambda: self._part or self._has_ended)
                if not self._part:
                    return

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()
