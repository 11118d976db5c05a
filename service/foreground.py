"""Lets predictions go ahead of learning, which would otherwise contend with them for the GIL."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.0005  # a client that has just been answered is likely to ask again
_LONGEST_PAUSE = 0.004  # so that learning is slowed, but never stopped


class Foreground:
    def __init__(self) -> None:
        self._busy = 0
        self._ended = 0.0

    @contextmanager
    def work(self) -> Iterator[None]:
        """For the event loop's thread only."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._ended = time.monotonic()

    def give_way(self) -> None:
        start = now = time.monotonic()
        while (self._busy or now < self._ended + _QUIET_SECONDS) and now < start + _LONGEST_PAUSE:
            time.sleep(_QUIET_SECONDS)
            now = time.monotonic()
