"""Gives each request an id, and logs and counts it."""

import itertools
import re
import secrets
import sys
import threading
import time
from collections import deque
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabkiln import logs

from . import metrics

_ID = re.compile(rb"[\w.-]{1,100}")
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE"})
_WRITE_SECONDS = 0.1
_MOST_WAITING = 100_000


class Observer:
    """Lines are written from a thread, so a log that is slow to take them holds up no request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._prefix, self._numbers = secrets.token_hex(6), itertools.count(1)
        self._ended: deque[tuple[float, str, str, str, int, float]] = deque(maxlen=_MOST_WAITING)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            threading.Thread(target=self._keep_writing, daemon=True).start()
            await self._app(scope, receive, send)
            return self._write()
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        name = given.decode() if _ID.fullmatch(given) else f"{self._prefix}-{next(self._numbers)}"
        logs.request_id.set(name)
        start, status = time.perf_counter(), 101

        async def noting(message: Message) -> None:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name.encode())]
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        finally:
            seconds, method = time.perf_counter() - start, scope.get("method", "GET")
            route = getattr(scope.get("route"), "path", "other")  # labels must be few
            metrics.count(method if method in _METHODS else "other", route, status, seconds)
            self._ended.append((time.time(), name, method, scope["path"], status, seconds))

    def _keep_writing(self) -> None:
        while True:
            time.sleep(_WRITE_SECONDS)
            self._write()

    def _write(self) -> None:
        lines = []
        while self._ended:
            when, name, method, path, status, seconds = self._ended.popleft()
            facts = {"request_id": name, "method": method, "path": path[:300], "status": status}
            lines.append(
                logs.line(
                    when,
                    "info",
                    "tabkiln.access",
                    "request",
                    facts | {"ms": round(1000 * seconds, 2)},
                )
            )
        if lines:
            with suppress(OSError):  # a full disk loses these lines, but not all later ones
                sys.stderr.write("\n".join(lines) + "\n")
