"""Turns the lines of an NDJSON body into updates. The lines before a bad one are kept."""

import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from fastapi.concurrency import run_in_threadpool
from pydantic_core import from_json

from tabkiln.errors import BadRowError, InvalidInputError
from tabkiln.live.updates import Update
from tabkiln.resources import Receipt
from tabkiln.storage.replies import KeyReusedError
from tabkiln.tables.table import Record

LONGEST_LINE = 1 << 20
_LINES_A_COMMIT = 4096


class Flow:
    def __init__(
        self, submit: Callable[[Update], Awaitable[Receipt]], like: Update, key: str | None
    ) -> None:
        """An idempotency key names a stream of its own, whose rows a repeat must match."""
        self._submit = submit
        self._is_keyed = key is not None and like.stream is None
        self._like = replace(like, stream=f"\tkey {key}") if self._is_keyed else like
        self._digest = self._rows = 0
        self.lines = 0  # that have been dealt with

    async def open(self) -> Receipt:
        """Learns nothing, but finds what can be refused at once, such as a wrong name."""
        return await self._submit(self._like)

    async def learn(self, text: bytes) -> AsyncIterator[Receipt]:
        every = text.removeprefix(b"" if self.lines else b"\xef\xbb\xbf").split(b"\n")
        for start in range(0, len(every), _LINES_A_COMMIT):
            lines = every[start : start + _LINES_A_COMMIT]
            rows, places, fault = await run_in_threadpool(_parse, lines)
            while rows:
                try:
                    yield await self._submit_rows(rows, [lines[place] for place in places])
                    break
                except BadRowError as error:  # the rows before it may hold another
                    fault = places[error.row - 1], error.cause
                    del rows[error.row - 1 :], places[error.row - 1 :]
            self.lines += fault[0] if fault else len(lines)
            if fault:
                raise InvalidInputError(f"Line {self.lines + 1}{fault[1]}")

    def close(self, last: Receipt) -> None:
        if self._is_keyed and self._rows < (last.offset or 0):
            raise KeyReusedError

    async def _submit_rows(self, rows: list[Record], lines: list[bytes]) -> Receipt:
        digests = [self._digest]
        for line in lines if self._is_keyed else ():
            digests.append(zlib.crc32(line, digests[-1]))
        offset = self._like.offset + self._rows
        update = replace(self._like, rows=rows, offset=offset, digests=digests[1:])
        receipt = await self._submit(update)
        self._digest, self._rows = digests[-1], self._rows + len(rows)
        return receipt


def _parse(lines: list[bytes]) -> tuple[list[Record], list[int], tuple[int, str] | None]:
    """The rows up to the first line that is not one, each row's line, and what was wrong."""
    rows: list[Record] = []
    places: list[int] = []
    for place, line in enumerate(lines):
        if len(line) > LONGEST_LINE:
            return rows, places, (place, f" is over the limit of {LONGEST_LINE:,} bytes.")
        try:
            row = from_json(line, cache_strings="keys")
        except ValueError as error:
            if not line.strip():
                continue
            cause = str(error).replace("line 1 column", "character")
            return rows, places, (place, f" is not valid JSON: {cause}.")
        if not isinstance(row, dict):
            return rows, places, (place, " is not an object of columns and values.")
        rows.append(row)
        places.append(place)
    return rows, places, None
