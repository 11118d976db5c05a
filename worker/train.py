"""The `train` job."""

from tabkiln.specs import TrainSpec
from tabkiln.training.problem import pose
from tabkiln.training.train import help_train, train

from .attempt import Attempt, Help
from .workshop import Workshop


def run(workshop: Workshop, attempt: Attempt) -> None:
    spec = TrainSpec.model_validate(attempt.lease.spec)
    dataset, table, shelf = workshop.open(attempt.lease)
    problem = pose(spec, dataset.columns, dataset.rows)
    model, report = train(problem, table, shelf, attempt, workshop.hardware)
    name = spec.name or f"model-{attempt.lease.job_id[:12]}"
    workshop.succeed_with_version(attempt, name, model, dataset, report.model_dump(mode="json"))


def assist(workshop: Workshop, part: Help) -> None:
    dataset, table, shelf = workshop.open(part.lease)
    problem = pose(TrainSpec.model_validate(part.lease.spec), dataset.columns, dataset.rows)
    help_train(problem, table, shelf, part, workshop.hardware)
