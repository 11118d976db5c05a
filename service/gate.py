"""Decides whether a request may come in, before any of its body is read."""

import hmac
import re
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabkiln.resources import Scope as Access
from tabkiln.settings import Settings
from tabkiln.storage import keys
from tabkiln.storage.database import UNAVAILABLE

from . import passes, problems
from .capacity import Capacity, is_stream

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
# Whatever is not listed needs `write`, so a new route is closed to `predict` keys.
_FOR_PREDICTING = re.compile(
    r"/v1/models/[^/]+/(predict|invocations|stream)|/v1/policies/[^/]+/decisions"
    rf"|/v2(/.*)?|/metrics|/session|{passes.REFERENCE}"
)
_PASS = re.compile("[0-9a-f]{64}")


class Gate:
    """Plain ASGI middleware, because FastAPI's own kinds cost more than a small prediction."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._capacity = app, Capacity(settings)
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._needs_key = self._key is not None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            await self._check(scope, headers)
            share = self._capacity.admit(scope, headers)
        except (HTTPException, *UNAVAILABLE) as refusal:
            return await self._refuse(refusal, scope, headers)(scope, receive, send)
        with share:
            if is_stream(scope, headers):
                return await self._app(scope, self._while_allowed(scope, headers, receive), send)
            return await self._app(scope, share.counting(receive), send)

    def _refuse(self, refusal: Exception, scope: Scope, headers: Headers) -> Response:
        response = problems.response(refusal)
        wants_key = self._needs_key and response.status_code in (401, 403)
        if wants_key and passes.can_sign_in(scope, headers):
            return passes.sign_in_page(response.status_code)
        return response

    async def _check(self, scope: Scope, headers: Headers) -> None:
        path: str = scope["path"]
        scope["access"] = access = await self._access(scope, headers)
        if path.startswith("/v1/keys"):
            require(access, "admin")
        elif not _FOR_PREDICTING.fullmatch(path):
            require(access, "write")
        if "\0" in path or b"\0" in unquote_to_bytes(scope["query_string"]):
            raise HTTPException(400, "The URL contains a NUL character.")  # PostgreSQL refuses it

    async def _access(self, scope: Scope, headers: Headers) -> Access:
        token = passes.bearer(headers)
        if self._key is not None and hmac.compare_digest(token, self._key):
            return "admin"
        glance = scope["state"]["services"].database.glance
        self._needs_key = self._needs_key or await keys.any_made(glance)
        if not self._needs_key:
            if _is_local(scope["server"][0], headers.get("host", ""), headers.get("origin")):
                return "admin"
            detail = "With no API key set up, only a loopback Host and its own Origin are served."
            raise HTTPException(403, detail)
        if token and (found := await keys.scope_of(glance, keys.digest(token))):
            return found
        if not token and (shown := passes.shown(scope, headers)) and _PASS.fullmatch(shown):
            if self._key is not None and hmac.compare_digest(shown, passes.for_own_key(self._key)):
                return "admin"
            if found := await keys.scope_of(glance, shown):
                return found
        detail = "Send a valid API key as `Authorization: Bearer KEY`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _while_allowed(self, scope: Scope, headers: Headers, receive: Receive) -> Receive:
        """A stream can outlive its key. It is then treated as if the client had gone."""

        async def checked() -> Message:
            message = await receive()
            try:
                await self._check(scope, headers)
            except (HTTPException, *UNAVAILABLE):
                return {"type": f"{scope['type']}.disconnect", "code": 1008}
            return message

        return checked


def require(access: Access, needed: Access) -> None:
    if keys.SCOPES.index(access) < keys.SCOPES.index(needed):
        raise HTTPException(403, f"This needs a key with the scope {needed}, and not {access}.")


@lru_cache(64)
def _is_local(address: str, host: str, origin: str | None) -> bool:
    """Also keeps out web pages, which can reach loopback through the user's browser."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        named_here = name == "localhost" or ip_address(name).is_loopback
        return named_here and ip_address(address).is_loopback and origin in (None, f"http://{host}")
    except ValueError:
        return False
