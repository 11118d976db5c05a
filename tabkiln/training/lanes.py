"""Runs functions side by side, each on a core of its own.

A training step is a hundred short calls, and threads that hand Python's lock back and forth
between them can be no faster than one. So a lane is a forked process. It shares the table without
a copy, needs no warming up, and can be killed in the middle of a step. Forking is safe here because
torch and BLAS are held to one thread, and a lane touches neither polars nor the database.
"""

import mmap
import os
import select
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

# A lane's work is given a function to call often, with the share of the work that is done.
Work = Callable[[Callable[[float], None]], None]

CAN_FORK = sys.platform == "linux"  # macOS's BLAS does not survive a fork


class LaneKilledError(Exception):
    """Something outside, such as the kernel when memory runs out, ended the lane."""


class _StopError(Exception):
    pass


class Lane:
    """A process or, where that cannot be, a thread. Its pipe closes when it ends."""

    def __init__(self, work: Work, fork: bool) -> None:
        self._done = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._stopped = False
        self._pipe, write_end = os.pipe()
        self._pid = 0
        if not fork:
            self._thread = threading.Thread(target=self._run, args=(work, write_end, os.getppid()))
            self._thread.start()
            return
        parent = os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if not self._pid:
            try:
                for number in (signal.SIGTERM, signal.SIGINT):  # it goes when its parent does
                    signal.signal(number, signal.SIG_IGN)
                self._run(work, write_end, parent)
            finally:
                os._exit(0)
        os.close(write_end)

    @property
    def done(self) -> float:
        return self._done[0]

    def fileno(self) -> int:
        return self._pipe

    def join(self) -> None:
        """Wait for the end, and raise if the work did."""
        fault, was_killed = self._reap()
        if was_killed:
            raise LaneKilledError
        if "MemoryError" in fault or "can't allocate memory" in fault:  # torch's words for it
            raise MemoryError
        if fault:
            raise RuntimeError(f"A training lane failed:\n{fault}")

    def stop(self) -> None:
        self._stopped = True
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
        self._reap()

    def _reap(self) -> tuple[str, bool]:
        with os.fdopen(self._pipe) as pipe:
            fault = pipe.read()
        if not self._pid:
            self._thread.join()
            return fault, False
        return fault, os.WIFSIGNALED(os.waitpid(self._pid, 0)[1])

    def _run(self, work: Work, write_end: int, parent: int) -> None:
        def report(done: float) -> None:
            if self._stopped or os.getppid() != parent:
                raise _StopError
            self._done[0] = done

        with os.fdopen(write_end, "w") as pipe:
            try:
                with suppress(_StopError):
                    work(report)
            except Exception:
                traceback.print_exc(file=pipe)


def ended(lanes: Sequence[Lane], seconds: float) -> list[Lane]:
    """The lanes that have ended, after waiting up to `seconds` for the first."""
    return select.select(lanes, [], [], seconds)[0]
