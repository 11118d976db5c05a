"""Requests to one server, each tried again for as long as that is safe and may help."""

import io
import random
import ssl
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

import httpx
from pydantic import BaseModel

from tabkiln.client import errors, progress
from tabkiln.client.errors import UnavailableError
from tabkiln.client.tables import File
from tabkiln.client.values import as_json
from tabkiln.errors import ConfigurationError, InvalidInputError, quoted

Reply = TypeVar("Reply", bound=BaseModel)

PASSING = (429, 502, 503, 504)
_PIECE_BYTES = 1 << 20
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def path(*parts: str) -> str:
    """Of a route under /v1. No name can lead to another route."""
    if odd := [part for part in parts if not part.strip(".") or "/" in part]:
        raise InvalidInputError(f"{quoted(odd[0])} cannot be a name or an id.")
    return "/v1/" + "/".join(quote(part, safe="@", errors="replace") for part in parts)


class Patience:
    """The pauses between the attempts at one request."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline, self._pause = seconds, 0.0, 0.05

    def wait(self, at_least: float = 0) -> bool:
        """Whether to try again. The clock runs from the first failure."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        pause = at_least + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, 4)
        if time.monotonic() + pause > self._deadline:
            return False
        time.sleep(pause)
        return True


class Connection:
    def __init__(
        self, url: str, key: str | None, timeout: float, retry_seconds: float, shows_progress: bool
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise ConfigurationError(f"The URL {quoted(url)} is not like http://127.0.0.1:8000.")
        if key and not key.strip().isprintable():
            raise ConfigurationError("The API key holds a line break or a control character.")
        self.http = httpx.Client(
            base_url=base,
            headers={b"Authorization": f"Bearer {key.strip()}".encode()} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            trust_env=base.host not in _THIS_MACHINE,  # which no proxy could reach
            # Plain HTTP trusts no certificate, and so is spared loading them all.
            verify=base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )
        self.retry_seconds, self.shows_progress = retry_seconds, shows_progress
        self._was_reached = False

    def call(self, kind: type[Reply], method: str, route: str, /, **options: Any) -> Reply:
        return kind.model_validate_json(self.send(method, route, **options).content)

    def items(
        self, kind: type[Reply], route: str, limit: int | None = None, /, **query: object
    ) -> list[Reply]:
        """The first `limit` of a list, or all of it, over as many pages as that takes."""
        found: list[Reply] = []
        while limit is None or len(found) < limit:
            query["limit"] = 1000 if limit is None else min(limit - len(found), 1000)
            page = self.send("GET", route, query=query).json()
            found += map(kind.model_validate, page["items"])
            if page["next"] is None:
                break
            query["cursor"] = page["next"]
        return found

    def send(
        self,
        method: str,
        route: str,
        *,
        json: object = None,
        file: File | None = None,
        query: Mapping[str, Any] = {},
        headers: Mapping[str, str] = {},
    ) -> httpx.Response:
        """Every attempt has the same idempotency key, so the request takes effect once."""
        headers = {"Idempotency-Key": uuid4().hex, **headers} if method == "POST" else {**headers}
        if json is not None:
            file, headers["Content-Type"] = File(as_json(json)), "application/json"
        given = {**query, **file.options} if file else query
        params = {name: value for name, value in given.items() if value is not None} or None
        patience, may_have_arrived = Patience(self.retry_seconds), False
        while True:
            try:
                reply = self._attempt(method, route, params, headers, file)
            except httpx.TransportError as error:
                self.recover(error, patience)
                may_have_arrived = True
                continue
            self._was_reached, status = True, reply.status_code
            # A web app that has the port may answer every path with a page.
            is_done = reply.is_success and "text/html" not in reply.headers.get("content-type", "")
            if is_done or (may_have_arrived and (method, status) == ("DELETE", 404)):
                return reply
            if status not in PASSING or not patience.wait(_retry_after(reply)):
                raise errors.from_reply(reply)
            may_have_arrived |= status != 429

    def recover(self, error: httpx.TransportError, patience: Patience) -> None:
        """Pause for another attempt, or raise. A server that never answered is not waited for."""
        url = self.http.base_url.copy_with(userinfo=b"")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._was_reached:
            raise UnavailableError(
                f"No server answers at {url} ({error}). Start one with `tabkiln serve`, "
                "or set TABKILN_URL to where one runs."
            ) from None
        if not patience.wait():
            raise UnavailableError(f"The connection to {url} was lost: {error}") from error

    def _attempt(
        self, method: str, route: str, params: Any, headers: dict[str, str], file: File | None
    ) -> httpx.Response:
        request = partial(self.http.request, method, route, params=params)
        if file is None or (size := file.size) <= 2 * _PIECE_BYTES:
            return request(headers=headers, content=file.read() if file else None)
        with progress.bar(self.shows_progress, "Sending", size) as advance:
            pieces = _pieces(file.content, size, advance)
            return request(headers=headers | {"Content-Length": str(size)}, content=pieces)


def _pieces(content: Path | bytes, size: int, advance: progress.Advance) -> Iterator[bytes]:
    """The first `size` bytes, even of a file that is still growing."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        while left := size - file.tell():
            if not (piece := file.read(min(left, _PIECE_BYTES))):
                raise InvalidInputError("The file was cut short while it was being sent.")
            yield piece
            advance(file.tell())
    advance(size, description="Sent; the server is at work")


def _retry_after(reply: httpx.Response) -> float:
    seconds = reply.headers.get("retry-after", "")
    return int(seconds) if seconds.isdecimal() else 0
