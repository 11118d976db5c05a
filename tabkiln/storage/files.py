"""Datasets and jobs' outputs, which the API and the workers share, and work in progress."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tabkiln.errors import NotFoundError
from tabkiln.settings import Settings
from tabkiln.storage.objects import Bucket, Folder
from tabkiln.tables.table import FrameTable

_ABANDONED_SECONDS = 24 * 3600


class FileStore:
    def __init__(self, settings: Settings) -> None:
        root, bucket = settings.store_folder, settings.bucket_url
        self._objects = Bucket(root / "copies", bucket) if bucket else Folder(root)
        self._scratch, self._shelves = root / "scratch", root / "shelves"
        for folder in (self._scratch, self._shelves):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one request, on the store's disk so that `keep` only has to rename."""
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    def keep(self, dataset_id: str, file: Path) -> None:
        self._objects.put(_dataset(dataset_id), file)

    def open(self, dataset_id: str) -> FrameTable:
        if (path := self._objects.get(_dataset(dataset_id))) is None:
            raise NotFoundError(f"The file of the dataset {dataset_id} is not in the store.")
        return FrameTable.stored_at(path)

    def remove(self, dataset_id: str) -> None:
        self._objects.remove(_dataset(dataset_id))

    def keep_output(self, job_id: str, attempt: int, write: Callable[[Path], object]) -> None:
        """Each attempt has its own, so that a worker which has lost the job overwrites nothing."""
        with self.scratch() as folder:
            write(folder / "output")
            self._objects.put(_output(job_id, attempt), folder / "output")

    def output(self, job_id: str, attempt: int) -> Path | None:
        return self._objects.get(_output(job_id, attempt))

    def remove_outputs(self, job_id: str, last_attempt: int) -> None:
        for attempt in range(1, last_attempt + 1):
            self._objects.remove(_output(job_id, attempt))

    def shelf(self, job_id: str) -> Path:
        """The folder for a job's finished trials. Another release's would not be comparable."""
        folder = self._shelves / job_id / version("tabkiln")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def shelved_jobs(self) -> set[str]:
        return {folder.name for folder in self._shelves.iterdir()}

    def clear_shelf(self, job_id: str) -> None:
        shutil.rmtree(self._shelves / job_id, ignore_errors=True)

    def tidy(self) -> None:
        """Remove what killed processes left behind, and copies that are no longer used."""
        self._objects.tidy()
        for folder in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(folder)


def _dataset(dataset_id: str) -> str:
    return f"datasets/{dataset_id}.parquet"


def _output(job_id: str, attempt: int) -> str:
    return f"outputs/{job_id}.{attempt}"
