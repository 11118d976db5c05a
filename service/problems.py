"""Every error as an RFC 9457 problem document."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tabkiln import errors
from tabkiln.specs import JOB_KINDS
from tabkiln.storage.database import UNAVAILABLE

logger = logging.getLogger("tabkiln.api")
Body = TypeVar("Body", bound=BaseModel)

MEDIA_TYPE = "application/problem+json"
_EXPECTED = (
    HTTPException,
    errors.TabkilnError,
    RequestValidationError,
    ClientDisconnect,
    *UNAVAILABLE,
)
_BRANCH = re.compile(r"bool|int|float|str|constrained-\w+|[\w-]+\[.*\]")  # pydantic's, of a union
_CODES = {kind.status: kind.code for kind in errors.REFUSALS}


class Problem(BaseModel):
    status: int
    title: str
    detail: str
    code: str


def response(error: Exception) -> Response:
    told = document(error)
    headers = dict(getattr(error, "headers", None) or {})
    if not isinstance(error, _EXPECTED):  # which the server drops the connection after
        headers["Connection"] = "close"
    # json.dumps escapes what pydantic would refuse, such as half a surrogate pair from a client.
    return Response(json.dumps(told), told["status"], headers | retry(told["status"]), MEDIA_TYPE)


def retry(status: int) -> dict[str, str]:
    return {"Retry-After": "2"} if status in (429, 503) else {}


def document(error: Exception) -> dict[str, Any]:
    """What a client is told of an error, over any protocol."""
    if isinstance(error, errors.TabkilnError):
        return _document(error.status or 500, error.detail, error.code)
    if isinstance(error, HTTPException):
        return _document(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        return _document(422, _explain_all(error.errors()[:10]))
    if isinstance(error, ClientDisconnect):
        return _document(400, "The connection closed before the body had arrived.")
    if isinstance(error, UNAVAILABLE):
        logger.warning("The database or the store is unavailable: %r", error.__cause__ or error)
        return _document(503, "The database or the store is unavailable, or its disk is full.")
    if errors.is_disk_full(error):
        return _document(507, "The server's disk is full.")
    logger.error("A request failed", exc_info=error)
    return _document(500, "The server met a fault of its own. Its log has the details.")


def briefly(error: Exception) -> tuple[int, str]:
    """A status and a cause, for other tools' protocols, which call any bad input a 400."""
    told = document(error)
    return 400 if told["status"] == 422 else told["status"], told["detail"]


def validate(kind: type[Body], content: object, shape: str) -> Body:
    """For a route that reads its own body. `shape` shows what was expected."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        if not faults[0]["loc"]:
            cause = faults[0]["msg"].removeprefix("Value error, ")
            raise errors.InvalidInputError(f"Send {shape}. {cause}.") from None
        raise RequestValidationError([f | {"loc": ("body", *f["loc"])} for f in faults]) from None


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return response(error)

    for kind in (*_EXPECTED, Exception):
        app.add_exception_handler(kind, handle)


def _document(status: int, detail: str, code: str | None = None) -> dict[str, Any]:
    known = HTTPStatus(status)
    code = code or _CODES.get(status) or known.name.lower()
    return {"status": status, "title": known.phrase, "detail": detail, "code": code}


def _explain_all(faults: Sequence[Mapping[str, Any]]) -> str:
    """A field that takes several types has a fault for each, which become one sentence."""
    causes = defaultdict[str, list[str]](list)
    for opening, cause in map(_explain, faults):
        is_first = not causes[opening]
        causes[opening].append(cause if is_first else cause.removeprefix("Input should be "))
    return " ".join(f"{opening}: {', or '.join(each)}." for opening, each in causes.items())


def _explain(error: Mapping[str, Any]) -> tuple[str, str]:
    """What is at fault, and why. The input is never echoed: it may be huge, or not JSON."""
    source, *path = error["loc"]
    if error["type"] == "json_invalid":
        return "The body is not valid JSON", f"{error['ctx']['error']} at character {path[0]}"
    if not path and isinstance(error.get("input"), bytes):
        return "The body must be JSON", "send it with Content-Type: application/json"
    if path and path[0] in JOB_KINDS:  # the union's tag is not a field
        del path[0]
    if error["type"] == "extra_forbidden":
        return _dotted(path), "unknown field"
    fields = [part for part in path if not _BRANCH.fullmatch(str(part))]
    return _dotted(fields) or source, error["msg"].replace("Value error, ", "")


def _dotted(path: Sequence[object]) -> str:
    return ".".join(str(part)[:80] for part in path)
