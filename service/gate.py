"""Decides whether a request may come in, before any of its body is read."""

import hmac
from ipaddress import ip_address
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabkiln.settings import Settings

from .ndjson import is_ndjson
from .problems import problem

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})


class Gate:
    """Plain ASGI middleware, because FastAPI's own kinds cost more than a small prediction."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if refusal := self._refusal(scope, headers):
            return await refusal(scope, receive, send)
        if scope["path"].endswith("/updates") and is_ndjson(headers):  # each line has a limit
            return await self._app(scope, receive, send)
        is_upload = scope["path"] == "/v1/datasets"
        limit = self._settings.max_upload_bytes if is_upload else self._settings.max_request_bytes
        declared = int(headers.get("content-length", 0))
        return await self._app(scope, _limited(receive, limit, declared), send)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if self._key is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(token.strip().encode("latin-1"), self._key)
            if scheme.lower() != "bearer" or not matches:
                detail = "Send the API key as `Authorization: Bearer KEY`."
                return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
        elif not _is_from_this_machine(scope, headers):
            detail = "With no TABKILN_API_KEY, only a loopback Host and its own Origin are served."
            return problem(403, detail)
        if "\0" in scope["path"] or b"\0" in unquote_to_bytes(scope["query_string"]):
            return problem(400, "The URL contains a NUL character.")  # which PostgreSQL refuses
        return None


def _is_from_this_machine(scope: Scope, headers: Headers) -> bool:
    """Also keeps out web pages, which can reach loopback through the user's browser."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
        named_here = name == "localhost" or ip_address(name).is_loopback
        arrived_here = ip_address(scope["server"][0]).is_loopback
    except ValueError:
        return False
    return named_here and arrived_here and headers.get("origin") in (None, f"http://{host}")


def _limited(receive: Receive, limit: int, declared: int) -> Receive:
    received = 0

    async def counting() -> Message:
        nonlocal received
        if declared <= limit:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
        raise HTTPException(413, f"The body is over the limit of {limit:,} bytes.")

    return counting
