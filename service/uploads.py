"""Streams a request's file to disk, from the raw body or from a multipart form."""

import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import anyio
from fastapi import Request
from starlette.datastructures import FormData, UploadFile

from tabkiln.errors import InvalidInputError

_BINARY = {"type": "string", "format": "binary"}
FILE_BODIES = {
    "application/octet-stream": {"schema": _BINARY},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
}


@dataclass(frozen=True)
class Upload:
    path: Path
    sha256: str
    filename: str | None


async def receive_file(request: Request, folder: Path) -> Upload:
    if not is_multipart(request):
        return await _spool(request.stream(), folder, None)
    async with request.form(max_files=1) as form:
        file = _file_in(form)
        return await _spool(_chunks(file), folder, file.filename)


async def whole_body(request: Request) -> bytes:
    """The file, in memory."""
    if not is_multipart(request):
        return await request.body()
    async with request.form(max_files=1) as form:
        return await _file_in(form).read()


def _file_in(form: FormData) -> UploadFile:
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidInputError("A multipart body needs the table in a file field named `file`.")
    return file


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(1 << 20):
        yield chunk


async def _spool(chunks: AsyncIterator[bytes], folder: Path, filename: str | None) -> Upload:
    path, digest = folder / "upload", hashlib.sha256()
    async with await anyio.open_file(path, "wb") as file:
        async for chunk in chunks:
            digest.update(chunk)
            await file.write(chunk)
    return Upload(path, digest.hexdigest(), filename)
