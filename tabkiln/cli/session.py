"""A command's client, and how whatever goes wrong becomes a message and an exit code."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, NoReturn

import typer

from tabkiln.cli.printing import remark
from tabkiln.errors import TabkilnError

if TYPE_CHECKING:
    from tabkiln.client import Client


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    NOT_FOUND = 4
    CONFLICT = 5
    FORBIDDEN = 6
    UNAVAILABLE = 7
    SHIFTED = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


_EXITS = {
    "configuration": Exit.USAGE,
    "invalid_input": Exit.REFUSED,
    "too_large": Exit.REFUSED,
    "not_found": Exit.NOT_FOUND,
    "conflict": Exit.CONFLICT,
    "unauthorized": Exit.FORBIDDEN,
    "forbidden": Exit.FORBIDDEN,
    "busy": Exit.UNAVAILABLE,
    "foreign_reply": Exit.UNAVAILABLE,
}


@contextmanager
def connected(as_json: bool = False) -> Iterator["Client"]:
    from tabkiln.client import Client, JobError, TabkilnWarning, UnavailableError

    signal.siginterrupt(signal.SIGINT, True)  # polars has turned that off for reads of a pipe
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # to tidy up as for Ctrl-C
    try:
        with warnings.catch_warnings(action="always", category=TabkilnWarning), Client() as client:
            warnings.showwarning = lambda message, *_, **__: remark(f"warning: {message}")
            yield client
            sys.stdout.flush()
    except (JobError, UnavailableError) as error:
        ending = Exit.FAILED if isinstance(error, JobError) else Exit.UNAVAILABLE
        _fail(error, error.code, error.detail, ending, as_json)
    except TabkilnError as error:
        _fail(error, error.code, error.detail, _EXITS.get(error.code, Exit.FAILED), as_json)
    except KeyboardInterrupt as error:
        _fail(error, "interrupted", "Interrupted.", Exit.INTERRUPTED, as_json)
    except BrokenPipeError:  # as when `head` has seen enough; Python would try the rest at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(Exit.BROKEN_PIPE) from None
    except OSError as error:
        detail = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _fail(error, "file", detail, Exit.REFUSED, as_json)
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(error: BaseException, code: str, detail: str, ending: Exit, as_json: bool) -> NoReturn:
    detail = " ".join([detail, *getattr(error, "__notes__", ())])
    remark(f"tabkiln: {detail}")
    if as_json:
        status = getattr(error, "status", None)
        print(json.dumps({"error": {"status": status, "code": code, "detail": detail}}))
    raise typer.Exit(ending) from None
