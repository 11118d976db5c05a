"""What every kind of job works with, and how one that made a model ends."""

from dataclasses import dataclass
from typing import Any

from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.storage import datasets, registry
from tabkiln.storage.database import Database
from tabkiln.storage.datasets import Dataset
from tabkiln.storage.files import FileStore
from tabkiln.storage.leases import Lease
from tabkiln.tables.table import FrameTable
from tabkiln.training.hardware import Hardware
from tabkiln.training.shelf import Shelf

from .attempt import Attempt


@dataclass(frozen=True)
class Workshop:
    database: Database
    files: FileStore
    hardware: Hardware

    def open(self, lease: Lease) -> tuple[Dataset, FrameTable, Shelf]:
        with self.database.read() as connection:
            dataset = datasets.get(connection, lease.spec["dataset"])
        shelf = Shelf(self.files.shelf(lease.job_id), lease.attempt)
        return dataset, self.files.open(dataset.id), shelf

    def succeed_with_version(
        self, attempt: Attempt, name: str, model: Model, dataset: Dataset, report: dict[str, Any]
    ) -> None:
        """The version and the job's success commit together."""
        lease, spec = attempt.lease, attempt.lease.spec
        origin = {"dataset": dataset.id, "data_hash": dataset.sha256, "seed": spec.get("seed", 0)}
        summary = registry.Summary.of(
            model.encoder, model.target, **report, **origin, kind=spec["kind"], spec=spec
        )
        packed, promote = stored.dump(model), spec.get("promote", False)
        with attempt.transaction() as connection:
            key = registry.register(connection, name, summary, packed, lease.job_id, promote)
            lease.succeed(connection, {"model": name, "version": key.version} | report)
