"""The folder that the API and the workers share: datasets, jobs' outputs, and work in progress."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tabkiln.settings import Settings
from tabkiln.tables.table import FrameTable

_ABANDONED_SECONDS = 24 * 3600


class FileStore:
    def __init__(self, settings: Settings) -> None:
        self._datasets = settings.store_folder / "datasets"
        self._scratch = settings.store_folder / "scratch"
        self._shelves = settings.store_folder / "shelves"
        self._outputs = settings.store_folder / "outputs"
        for folder in (self._datasets, self._outputs, self._scratch, self._shelves):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one request, on the store's disk so that `keep` only has to rename."""
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    def keep(self, dataset_id: str, file: Path) -> None:
        _move(file, self._path(dataset_id))

    def open(self, dataset_id: str) -> FrameTable:
        return FrameTable.stored_at(self._path(dataset_id))

    def remove(self, dataset_id: str) -> None:
        self._path(dataset_id).unlink(missing_ok=True)

    def keep_output(self, job_id: str, attempt: int, write: Callable[[Path], object]) -> None:
        """Each attempt has its own, so that a worker which has lost the job overwrites nothing."""
        with self.scratch() as folder:
            write(folder / "output")
            _move(folder / "output", self.output(job_id, attempt))

    def output(self, job_id: str, attempt: int) -> Path:
        return self._outputs / f"{job_id}.{attempt}"

    def remove_outputs(self, job_id: str, but: int | None = None) -> None:
        for path in self._outputs.glob(f"{job_id}.*"):
            if path.suffix != f".{but}":
                path.unlink(missing_ok=True)

    def shelf(self, job_id: str) -> Path:
        """The folder for a job's finished trials. Another release's would not be comparable."""
        folder = self._shelves / job_id / version("tabkiln")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def shelved_jobs(self) -> set[str]:
        return {folder.name for folder in self._shelves.iterdir()}

    def clear_shelf(self, job_id: str) -> None:
        shutil.rmtree(self._shelves / job_id, ignore_errors=True)

    def clear_abandoned_scratch(self) -> None:
        """Remove what killed processes left behind."""
        for folder in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(folder)

    def _path(self, dataset_id: str) -> Path:
        return self._datasets / f"{dataset_id}.parquet"


def _move(file: Path, to: Path) -> None:
    _flush(file)
    file.replace(to)
    _flush(to.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
