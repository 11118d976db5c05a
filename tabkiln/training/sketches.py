"""The curves of trials that are still training, on their way from a lane to the job's holder."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tabkiln.training.records import Record, Result
from tabkiln.training.shelf import Shelf
from tabkiln.training.study import Member

_LEAST_SECONDS = 0.5
_MOST_SHARE = 0.01  # of a lane's time, however long the curves


class Sketcher:
    """Shelves a stack's curves now and then.

    A trial's folds may be in several stacks. Only the stack with its last fold draws it, so that
    its curve grows and does not jump about.
    """

    def __init__(self, shelf: Shelf, members: Sequence[Member]) -> None:
        self._shelf, self._members = shelf, members
        self._legs = [m.leg for m in members if m.leg.followed and m.fold is m.leg.folds[-1]]
        self._due = time.monotonic() + _LEAST_SECONDS

    def __call__(self, records: Sequence[Record]) -> None:
        if time.monotonic() < self._due:
            return
        start = time.thread_time()  # not the clock, which also counts waiting for a core
        for leg in self._legs:
            own = [r for m, r in zip(self._members, records, strict=True) if m.leg is leg]
            with suppress(OSError):  # as when a cancel has cleared the shelf
                self._shelf.put_sketch(leg, Result(leg, own).so_far())
        spent = time.thread_time() - start
        self._due = time.monotonic() + max(_LEAST_SECONDS, spent / _MOST_SHARE)
