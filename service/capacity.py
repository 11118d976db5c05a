"""What one API process takes on at a time. Past it, a request is refused and not queued."""

from dataclasses import dataclass
from typing import Self

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from tabkiln.settings import Settings

from .ndjson import is_ndjson

_BODIES = 4  # of the largest size, that may be in memory together
_SMALL_BYTES = 1 << 16  # which are never turned away for what others hold


def is_stream(scope: Scope, headers: Headers) -> bool:
    """Its body has no end, and so no limit: each of its messages has one."""
    return scope["type"] == "websocket" or (
        scope["path"].endswith("/updates") and is_ndjson(headers)
    )


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.free_bytes = _BODIES * settings.max_request_bytes
        self.free_streams = settings.max_open_streams

    def admit(self, scope: Scope, headers: Headers) -> "Share":
        settings, path = self._settings, scope["path"]
        is_upload = path == "/v1/datasets" and scope.get("method") == "POST"
        is_lasting = is_upload or path.endswith("/events") or is_stream(scope, headers)
        if is_lasting and self.free_streams <= 0:
            limit = f"{settings.max_open_streams:,} streams and uploads"
            raise HTTPException(429, f"This process already has its limit of {limit} open.")
        most = settings.max_upload_bytes if is_upload else settings.max_request_bytes
        return Share(self, most, int(headers.get("content-length", 0)), is_lasting, not is_upload)


@dataclass
class Share:
    """One request's."""

    capacity: Capacity
    most: int
    declared: int
    is_lasting: bool
    is_in_memory: bool
    received: int = 0

    def __enter__(self) -> Self:
        self.capacity.free_streams -= self.is_lasting
        return self

    def __exit__(self, *_: object) -> None:
        self.capacity.free_streams += self.is_lasting
        self.capacity.free_bytes += self.received * self.is_in_memory

    def counting(self, receive: Receive) -> Receive:
        async def counted() -> Message:
            self._check()
            message = await receive()
            size = len(message.get("body", b""))
            self.received += size
            self.capacity.free_bytes -= size * self.is_in_memory
            self._check()
            return message

        return counted

    def _check(self) -> None:
        if max(self.declared, self.received) > self.most:
            raise HTTPException(413, f"The body is over the limit of {self.most:,} bytes.")
        if self.is_in_memory and self.received > _SMALL_BYTES and self.capacity.free_bytes < 0:
            raise HTTPException(503, "The server is holding too many large requests.")
