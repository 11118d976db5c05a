"""Refuses a job whose spec can already be seen not to fit its dataset or its model."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from tabkiln.errors import InvalidInputError, NotFoundError, listed
from tabkiln.model.target import Classes
from tabkiln.resources import Job, Summary
from tabkiln.shift.shares import given_shares
from tabkiln.specs import (
    EvaluateSpec,
    ExportSpec,
    FinetuneSpec,
    JobSpec,
    PredictSpec,
    ShiftSpec,
    TrainSpec,
)
from tabkiln.storage import datasets, jobs, references, registry, validations, watches
from tabkiln.storage.references import Head
from tabkiln.tables.table import matches
from tabkiln.training.problem import pose


def admit(connection: Connection, spec: JobSpec) -> Job:
    """The dataset and the version are locked, so that neither is deleted from under the job."""
    if isinstance(spec, TrainSpec):
        with _naming("dataset"):
            dataset = datasets.get(connection, spec.dataset, lock=True)
        pose(spec, dataset.columns, dataset.rows)
        return jobs.submit(connection, spec)
    with _naming("model"):
        references.lock(connection, references.name_in(spec.model))
        head = references.resolve(connection, spec.model)
    summary = registry.summary(connection, head.key)
    if isinstance(spec, ExportSpec):
        if head.is_online:
            raise InvalidInputError(
                f"model: {head.key} is an online version, which changes with each update. "
                "Export a version that a job made."
            )
        return jobs.submit(connection, spec, head.key)
    if isinstance(spec, FinetuneSpec):
        _require_training(connection, head)
    if isinstance(spec, ShiftSpec):
        _check_shift(connection, spec, head, summary)
    if isinstance(spec, PredictSpec) and spec.interval and summary.classes:
        raise InvalidInputError("interval is for regression, but this model predicts classes.")
    if spec.dataset is not None:
        with _naming("dataset"):
            present = [c.name for c in datasets.get(connection, spec.dataset, lock=True).columns]
        _check_columns(spec, summary, present)
    return jobs.submit(connection, spec, head.key)


def _check_columns(spec: JobSpec, summary: Summary, present: list[str]) -> None:
    if isinstance(spec, PredictSpec) and (absent := [x for x in spec.keep if x not in present]):
        raise InvalidInputError(f"keep: the dataset lacks the columns {listed(absent)}.")
    names = [*(column.name for column in summary.inputs), summary.target]
    found = {*present, *matches(names, present).values()}
    needed = names if isinstance(spec, FinetuneSpec | EvaluateSpec) else names[:-1]
    if absent := [name for name in needed if name not in found]:
        raise InvalidInputError(f"dataset: it lacks the columns {listed(absent)}.")


def require_training_rows(connection: Connection, head: Head) -> None:
    try:
        datasets.get(connection, _require_training(connection, head), lock=True)
    except NotFoundError:
        raise InvalidInputError(
            f"model: the dataset that {head.key} was trained on has been deleted, so there is "
            "nothing to compare new rows with."
        ) from None


def _require_training(connection: Connection, head: Head) -> str:
    if (dataset := validations.dataset_of(connection, head.key)) is None:
        raise InvalidInputError(
            f"model: {head.key} started from nothing, so it has no trained weights and no training "
            "rows. It learns from updates, and its metrics show any drift."
        )
    return dataset


def _check_shift(connection: Connection, spec: ShiftSpec, head: Head, summary: Summary) -> None:
    require_training_rows(connection, head)
    if spec.dataset is None and head.key.name not in watches.every(connection):
        raise InvalidInputError("dataset: name the new rows, or watch the model's traffic first.")
    if unknown := set(spec.ignore) - {column.name for column in summary.inputs}:
        raise InvalidInputError(f"ignore: the model has no inputs {listed(sorted(unknown))}.")
    if head.is_online and spec.wanted in ("covariate", "label"):
        raise InvalidInputError(
            f"correction: {head.key} is an online version. Name a version that a job made."
        )
    if summary.classes is None:
        if spec.wanted == "label" or spec.method in ("em", "confusion") or spec.retrain:
            raise InvalidInputError("Label shift is for classes, but the model is a regression.")
    elif spec.class_shares is not None:
        given_shares(spec.class_shares, Classes(name=summary.target, labels=summary.classes))


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InvalidInputError(f"{field}: {error}") from None
