"""The `train` job."""

from dataclasses import dataclass

from tabkiln.model import stored
from tabkiln.model.target import Classes
from tabkiln.specs import TrainSpec
from tabkiln.storage import datasets, registry
from tabkiln.storage.database import Database
from tabkiln.storage.datasets import Dataset
from tabkiln.storage.files import FileStore
from tabkiln.storage.leases import Lease
from tabkiln.training.hardware import Hardware
from tabkiln.training.problem import Problem, pose
from tabkiln.training.shelf import Shelf
from tabkiln.training.train import help_train, train

from .attempt import Attempt, Help


@dataclass(frozen=True)
class Trainer:
    database: Database
    files: FileStore
    hardware: Hardware

    def run(self, attempt: Attempt) -> None:
        lease = attempt.lease
        problem, dataset, shelf = self._open(lease)
        model, report = train(problem, self.files.open(dataset.id), shelf, attempt, self.hardware)
        spec = problem.spec
        summary = registry.Summary(
            **dict(report),
            target=spec.target,
            classes=model.target.labels if isinstance(model.target, Classes) else None,
            inputs=[registry.InputColumn(name=c.name, type=c.type) for c in model.encoder.inputs],
            dataset=dataset.id,
            data_hash=dataset.sha256,
            seed=spec.seed,
            spec=lease.spec,
        )
        name, packed = spec.name or f"model-{lease.job_id[:12]}", stored.dump(model)
        with attempt.transaction() as connection:
            number = registry.register(
                connection, name, lease.job_id, packed, summary, spec.promote
            )
            result = {"model": name, "version": number} | report.model_dump(mode="json")
            lease.succeed(connection, result)

    def help(self, part: Help) -> None:
        problem, dataset, shelf = self._open(part.lease)
        help_train(problem, self.files.open(dataset.id), shelf, part, self.hardware)

    def _open(self, lease: Lease) -> tuple[Problem, Dataset, Shelf]:
        spec = TrainSpec.model_validate(lease.spec)
        with self.database.read() as connection:
            dataset = datasets.get(connection, spec.dataset)
        shelf = Shelf(self.files.shelf(lease.job_id), lease.attempt)
        return pose(spec, dataset.columns, dataset.rows), dataset, shelf
