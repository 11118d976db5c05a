"""Every error as an RFC 9457 problem document."""

import errno
import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tabkiln import errors
from tabkiln.storage.database import UNAVAILABLE

logger = logging.getLogger("tabkiln.api")

_STATUSES: dict[type[Exception], int] = {
    errors.InvalidInputError: 422,
    errors.TooLargeError: 413,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
}
_CODES = {status: getattr(kind, "code", None) for kind, status in _STATUSES.items()}


class Problem(BaseModel):
    status: int
    title: str
    detail: str
    code: str


def problem(
    status: int, detail: str, code: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    known = HTTPStatus(status)
    code = code or _CODES.get(status) or known.name.lower()
    body = {"status": status, "title": known.phrase, "detail": detail, "code": code}
    # json.dumps escapes what pydantic would refuse, such as half a surrogate pair from a client.
    return Response(json.dumps(body), status, headers, media_type="application/problem+json")


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.TabkilnError)
    async def ours(_: Request, error: errors.TabkilnError) -> Response:
        return problem(_STATUSES.get(type(error), 500), str(error), error.code)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return problem(422, " ".join(map(_explain, error.errors()[:10])))

    @app.exception_handler(HTTPException)
    async def http(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: Exception) -> Response:
        return problem(400, "The connection closed before the body had arrived.")

    async def unavailable(_: Request, error: Exception) -> Response:
        logger.warning("The database is unavailable: %r", getattr(error, "orig", error))
        return problem(503, "The database is unavailable.", headers={"Retry-After": "2"})

    for kind in UNAVAILABLE:
        app.add_exception_handler(kind, unavailable)

    @app.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> Response:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            return problem(507, "The server's disk is full.")
        return problem(500, "The server met a fault of its own. Its log has the details.")


def _explain(error: Mapping[str, Any]) -> str:
    """One validation error in words. The input is never echoed: it may be huge, or not JSON."""
    source, *path = error["loc"]
    if error["type"] == "json_invalid":
        return f"The body is not valid JSON: {error['ctx']['error']} at character {path[0]}."
    if not path and isinstance(error.get("input"), bytes):
        return "The body must be JSON, sent with Content-Type: application/json."
    field = ".".join(str(part)[:80] for part in path) or source
    if error["type"] == "extra_forbidden":
        return f"{field}: unknown field."
    return f"{field}: {error['msg'].replace('Value error, ', '')}."
