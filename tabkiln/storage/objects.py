"""Files that never change once written, in a folder or in an S3-compatible store."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tabkiln.errors import StoreUnavailableError

_COPY_SECONDS = 24 * 3600


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, name: str, file: Path) -> None:
        """Moves the file, which is on the folder's disk."""
        path = self._path(name)
        _flush(file)
        file.replace(path)
        _flush(path.parent)

    def get(self, name: str) -> Path | None:
        return path if (path := self._path(name)).exists() else None

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def tidy(self) -> None:
        pass

    def _path(self, name: str) -> Path:
        (path := self._root / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path


class Bucket(Folder):
    """The folder holds copies, since a table is read a few columns at a time."""

    def __init__(self, root: Path, url: str) -> None:
        super().__init__(root)
        with _translated():
            self._store = S3Store.from_url(
                url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)}
            )

    def put(self, name: str, file: Path) -> None:
        with _translated():
            self._store.put(name, file)

    def get(self, name: str) -> Path | None:
        if path := super().get(name):
            os.utime(path)
            return path
        draft = self._path(name).with_name(uuid4().hex)
        try:
            with _translated(), draft.open("wb") as file:
                file.writelines(self._store.get(name).stream())
            super().put(name, draft)
        except FileNotFoundError:
            return None
        finally:
            draft.unlink(missing_ok=True)
        return self._path(name)

    def remove(self, name: str) -> None:
        super().remove(name)
        with _translated(), suppress(FileNotFoundError):
            self._store.delete(name)

    def tidy(self) -> None:
        """Drop the copies that have not been asked for lately, such as those of deleted files."""
        for path in self._root.glob("*/*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _COPY_SECONDS:
                    path.unlink()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise StoreUnavailableError from error


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
