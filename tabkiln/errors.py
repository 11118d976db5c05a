"""Errors whose message is meant for the user. Anything else that is raised is a bug."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TabkilnError(Exception):
    code = "error"
    status: int | None = None  # of the HTTP reply that carries it

    @property
    def detail(self) -> str:
        return str(self)


class InvalidInputError(TabkilnError):
    code = "invalid_input"
    status = 422


class BadRowError(InvalidInputError):
    """The row is counted from 1. `cause` carries on the sentence that begins with its number."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Row {row}{cause}")
        self.row, self.cause = row, cause

    def after(self, rows: int) -> "BadRowError":
        """The same, in a table that has this many more rows before."""
        return BadRowError(self.row + rows, self.cause)


class NoSupportError(InvalidInputError):
    code = "no_support"


class TooLargeError(TabkilnError):
    code = "too_large"
    status = 413


class NotFoundError(TabkilnError):
    code = "not_found"
    status = 404


class ConflictError(TabkilnError):
    code = "conflict"
    status = 409


class BusyError(TabkilnError):
    code = "busy"
    status = 429


class StoreUnavailableError(Exception):
    """The object store cannot be had just now. Its own error, the cause, is for the log alone."""


class DivergedError(TabkilnError):
    code = "diverged"


class UnreadableModelError(TabkilnError):
    code = "unreadable_model"


class ConfigurationError(TabkilnError):
    code = "configuration"


REFUSALS = (InvalidInputError, TooLargeError, NotFoundError, ConflictError, BusyError)


def is_disk_full(error: BaseException) -> bool:
    """By its words, since polars and a training lane pass on no error number."""
    is_foreign = not isinstance(error, TabkilnError)
    return is_foreign and any(os.strerror(number) in str(error) for number in _FULL)


def quoted(value: object) -> str:
    """Show a user's value in a message, at a length that a message can bear."""
    text = str(value)
    return repr(text if len(text) <= 80 else f"{text[:80]}…")


def listed(values: Iterable[object], most: int = 10) -> str:
    items = list(values)
    shown = ", ".join(map(quoted, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    by_case = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name[:200].casefold(), by_case, n=1)
    return f" Did you mean {quoted(by_case[close[0]])}?" if close else ""
