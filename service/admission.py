"""Refuses a job whose spec can already be seen not to fit its dataset or its model."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from tabkiln.errors import InvalidInputError, NotFoundError, listed
from tabkiln.specs import JobSpec, TrainSpec
from tabkiln.storage import datasets, jobs, registry
from tabkiln.storage.jobs import Job
from tabkiln.training.problem import pose


def admit(connection: Connection, spec: JobSpec) -> Job:
    """The dataset and the version are locked, so that neither is deleted from under the job."""
    with _naming("dataset"):
        dataset = datasets.get(connection, spec.dataset, lock=True)
    if isinstance(spec, TrainSpec):
        pose(spec, dataset.columns, dataset.rows)
        return jobs.submit(connection, spec)
    with _naming("model"):
        registry.lock(connection, registry.name_in(spec.model))
        version = registry.describe(connection, registry.resolve(connection, spec.model))
    if version.checksum is None:
        raise InvalidInputError(
            f"model: {version.name} started from nothing, and has no trained weights to go on "
            "from. Send the rows as updates, or submit a train job."
        )
    needed = [*(column.name for column in version.inputs), version.target]
    present = {column.name for column in dataset.columns}
    if absent := [name for name in needed if name not in present]:
        raise InvalidInputError(f"dataset: it lacks the model's columns {listed(absent)}.")
    return jobs.submit(connection, spec, registry.VersionKey(version.name, version.version))


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InvalidInputError(f"{field}: {error}") from None
