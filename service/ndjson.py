"""Reads an NDJSON request for as long as it lasts, and acknowledges it while it goes on."""

import json
from typing import Any

import anyio
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tabkiln.errors import ConflictError, InvalidInputError
from tabkiln.resources import Receipt

from . import problems
from .flow import LONGEST_LINE, Flow

MEDIA_TYPE = "application/x-ndjson"
_BUFFER_BYTES = LONGEST_LINE  # read ahead of the learning; past it, the client has to wait


def is_ndjson(headers: Headers) -> bool:
    return headers.get("content-type", "").partition(";")[0].strip().lower() == MEDIA_TYPE


class _Inbox:
    """The whole lines that have arrived. A line that a disconnect cuts short is never one."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._has_ended = self._was_cut = self._is_unwanted = False
        self._changed = anyio.Condition()

    async def fill(self, receive: Receive) -> None:
        while not self._has_ended:
            message = await receive()
            async with self._changed:
                self._has_ended = not message.get("more_body")
                self._was_cut = message["type"] != "http.request"
                if not (self._was_cut or self._is_unwanted):
                    self._buffer += message["body"] + b"\n" * self._has_ended
                self._changed.notify_all()
                while len(self._buffer) > _BUFFER_BYTES:
                    await self._changed.wait()

    async def take(self) -> bytes | None:
        """Lines, without the last one's end, or None when there will be no more."""
        async with self._changed:
            while (end := self._buffer.rfind(b"\n")) < 0 and len(self._buffer) <= LONGEST_LINE:
                if self._was_cut:
                    raise InvalidInputError("The body was cut off, or its key no longer works.")
                if self._has_ended:
                    return None
                await self._changed.wait()
            end = end if end >= 0 else len(self._buffer)
            lines = bytes(self._buffer[:end])
            del self._buffer[: end + 1]
            self._changed.notify_all()
            return lines

    async def discard(self) -> None:
        """A client that reads nothing until it has sent everything must be able to finish."""
        async with self._changed:
            self._is_unwanted = True
            self._buffer.clear()
            self._changed.notify_all()


class Acknowledgements(Response):
    """Not a StreamingResponse, whose watch for a disconnect would swallow the request's body."""

    def __init__(self, flow: Flow, first: Receipt) -> None:
        super().__init__()
        self._flow = flow
        self._latest, self._is_sent = first, False
        self._error: dict[str, Any] | None = None
        self._is_over = False
        self._news = anyio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inbox = _Inbox()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(inbox.fill, receive)
            tasks.start_soon(self._learn, inbox)
            await self._news.wait()  # a client that asked for "100 Continue" must get that first
            if self._error and self._error["status"] == 409 and not self._latest.learned:
                await problems.response(ConflictError(self._error["detail"]))(scope, receive, send)
            else:
                await self._acknowledge(send)
            tasks.cancel_scope.cancel()

    async def _learn(self, inbox: _Inbox) -> None:
        try:
            while (text := await inbox.take()) is not None:
                async for receipt in self._flow.learn(text):
                    self._latest = receipt if self._is_sent else receipt.after(self._latest)
                    self._is_sent = False
                    self._news.set()
            self._flow.close(self._latest)
        except Exception as error:
            told = problems.document(error)
            where = {"line": self._flow.lines + 1, "step": self._latest.step}
            self._error = {"error": told["detail"]} | where | told
        self._is_over = True
        self._news.set()
        await inbox.discard()

    async def _acknowledge(self, send: Send) -> None:
        """`send` waits while the client is not reading, and receipts are joined meanwhile."""
        headers = [(b"content-type", MEDIA_TYPE.encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        is_last = False
        while not is_last:
            await self._news.wait()
            self._news, is_last = anyio.Event(), self._is_over
            lines = [] if self._is_sent else [self._latest.model_dump_json()]
            self._is_sent = True
            if self._error:
                lines.append(json.dumps(self._error))
            body = "".join(f"{line}\n" for line in lines).encode()
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})
