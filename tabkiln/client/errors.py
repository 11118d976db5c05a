"""The server's refusals as exceptions. Those that the server raises itself are the same classes."""

import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import httpx

from tabkiln.errors import REFUSALS, BadRowError, TabkilnError, quoted
from tabkiln.resources import Job

_ROW = re.compile(r"Row ([0-9]+)([, ].*)", re.DOTALL)


class AccessError(TabkilnError):
    """The API key is missing or wrong, or its scope is too narrow."""


class UnavailableError(TabkilnError):
    """The server could not be reached, or could not serve, for as long as the client tried."""

    code = "unavailable"


class JobError(TabkilnError):
    """A job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job
        self.code = job.error.code if job.error else job.status

    def __str__(self) -> str:
        job = self.job
        outcome = f"failed: {job.error.detail}" if job.error else "was cancelled."
        return f"The {job.kind} job {job.id} {outcome}"


class TabkilnWarning(UserWarning):
    """The work was done, but something in the table deserves a look."""


_KINDS: dict[int | None, type[TabkilnError]] = {kind.status: kind for kind in REFUSALS}
_KINDS |= {401: AccessError, 403: AccessError}
_KINDS |= {502: UnavailableError, 503: UnavailableError, 504: UnavailableError}


def from_problem(problem: Mapping[str, Any]) -> TabkilnError:
    status, detail = problem["status"], problem["detail"]
    if status == 401:
        detail = "The server needs a valid API key. Set TABKILN_API_KEY, or give Client one."
    row = _ROW.fullmatch(detail) if status == 422 else None
    error = BadRowError(int(row[1]), row[2]) if row else _KINDS.get(status, TabkilnError)(detail)
    error.status, error.code = status, problem["code"]
    return error


def from_reply(reply: httpx.Response) -> TabkilnError:
    if reply.headers.get("content-type") == "application/problem+json":
        return from_problem(reply.json())
    detail = (
        f"{reply.url.netloc.decode()} answered {reply.status_code}, and not as tabkiln does: "
        f"{quoted(reply.text)}. Check TABKILN_URL, and any proxy in between."
    )
    return from_problem({"status": reply.status_code, "detail": detail, "code": "foreign_reply"})


def warn(messages: Iterable[str]) -> None:
    """Each is placed at the line that called the client."""
    for message in messages:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        ours = takewhile(lambda name: name.startswith(("tabkiln.client", "contextlib")), callers)
        warnings.warn(message, TabkilnWarning, stacklevel=len([*ours]) + 1)
