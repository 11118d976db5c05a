"""The `train` job."""

from tabkiln.specs import TrainSpec
from tabkiln.training.problem import pose
from tabkiln.training.train import help_train, train

from .attempt import Attempt, Help
from .workshop import Workshop


def run(workshop: Workshop, attempt: Attempt) -> None:
    lease = attempt.lease
    dataset, table = workshop.open(lease)
    problem = pose(TrainSpec.model_validate(lease.spec), dataset.columns, dataset.rows)
    model, validation, report = train(
        problem, table, workshop.shelf(lease), attempt, workshop.hardware
    )
    name, facts = problem.spec.name or f"model-{lease.job_id[:12]}", report.model_dump(mode="json")
    with attempt.transaction() as connection:
        number = workshop.register(connection, lease, name, model, validation, dataset, facts)
        lease.succeed(connection, {"model": name, "version": number} | facts)


def assist(workshop: Workshop, part: Help) -> None:
    dataset, table = workshop.open(part.lease)
    problem = pose(TrainSpec.model_validate(part.lease.spec), dataset.columns, dataset.rows)
    help_train(problem, table, workshop.shelf(part.lease), part, workshop.hardware)
