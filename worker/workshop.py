"""What every kind of job works with."""

from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from tabkiln.live.answers import Served
from tabkiln.live.catalog import Catalog
from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.model.validation import Validation
from tabkiln.resources import Dataset
from tabkiln.storage import datasets, references, registry, validations
from tabkiln.storage.database import Database
from tabkiln.storage.files import FileStore
from tabkiln.storage.leases import Lease
from tabkiln.storage.references import Head
from tabkiln.tables.table import FrameTable
from tabkiln.training.hardware import Hardware
from tabkiln.training.shelf import Shelf


@dataclass(frozen=True)
class Workshop:
    database: Database
    files: FileStore
    hardware: Hardware

    def open(self, lease: Lease) -> tuple[Dataset, FrameTable]:
        with self.database.read() as connection:
            dataset = datasets.get(connection, lease.spec["dataset"])
        return dataset, self.files.open(dataset.id)

    def model(self, lease: Lease) -> tuple[Head, Served]:
        with self.database.read() as connection:
            head = references.resolve(connection, str(lease.model))
            return head, Catalog().model(connection, head)

    def shelf(self, lease: Lease) -> Shelf:
        return Shelf(self.files.shelf(lease.job_id), lease.attempt)

    def register(
        self,
        connection: Connection,
        lease: Lease,
        name: str,
        model: Model,
        validation: Validation,
        dataset: Dataset,
        facts: dict[str, Any],
    ) -> int:
        """Add the job's version, in the transaction that will record its success."""
        spec = lease.spec
        model = replace(model, encoder=model.encoder.with_missing(dataset.reading.missing or ()))
        origin = {"dataset": dataset.id, "data_hash": dataset.sha256, "seed": spec.get("seed", 0)}
        summary = registry.summarise(
            model.encoder, model.target, **facts, **origin, kind=spec["kind"], spec=spec
        )
        packed, promote = stored.dump(model), spec.get("promote", False)
        key = registry.register(connection, name, summary, packed, lease.job_id, promote)
        validations.add(connection, key, dataset.id, validation.dump())
        return key.version
