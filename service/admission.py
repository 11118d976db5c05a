"""Refuses a job whose spec can already be seen not to fit its dataset, model or policy."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from tabkiln.decisions.logged import encoder_for, spec_columns
from tabkiln.errors import InvalidInputError, NotFoundError, listed
from tabkiln.model.target import Classes
from tabkiln.resources import Dataset, Job, Summary
from tabkiln.shift.shares import given_shares
from tabkiln.specs import (
    EvaluateSpec,
    ExportSpec,
    FinetuneSpec,
    JobSpec,
    ModelJobSpec,
    OffPolicySpec,
    PolicyJobSpec,
    PolicySpec,
    PredictSpec,
    ShiftSpec,
    StartPolicySpec,
    TrainSpec,
)
from tabkiln.storage import datasets, jobs, policies, references, registry, validations, watches
from tabkiln.storage.references import Head, VersionKey
from tabkiln.tables.table import matches
from tabkiln.training.problem import pose


def admit(connection: Connection, spec: JobSpec) -> Job:
    """The dataset and the version are locked, so that neither is deleted from under the job."""
    if isinstance(spec, TrainSpec):
        dataset = _dataset(connection, spec.dataset)
        pose(spec, dataset.columns, dataset.rows)
        return jobs.submit(connection, spec)
    if isinstance(spec, PolicyJobSpec):
        _check_policy_job(connection, spec)
        return jobs.submit(connection, spec)
    return jobs.submit(connection, spec, _check_model_job(connection, spec))


def _check_model_job(connection: Connection, spec: ModelJobSpec) -> VersionKey:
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
        return head.key
    if isinstance(spec, FinetuneSpec):
        _require_training(connection, head)
    if isinstance(spec, ShiftSpec):
        _check_shift(connection, spec, head, summary)
    if isinstance(spec, PredictSpec) and spec.interval and summary.classes:
        raise InvalidInputError("interval is for regression, but this model predicts classes.")
    if spec.dataset is not None:
        _check_columns(spec, summary, [*_dataset(connection, spec.dataset).by_name])
    return head.key


def _check_columns(spec: JobSpec, summary: Summary, present: list[str]) -> None:
    if isinstance(spec, PredictSpec):
        _require_columns([*dict.fromkeys(spec.keep)], present, "keep: the dataset")
    names = [*(column.name for column in summary.inputs), summary.target]
    needs_target = isinstance(spec, FinetuneSpec | EvaluateSpec)
    _require_columns(names if needs_target else names[:-1], present, "dataset: it")


def _require_columns(needed: list[str], present: list[str], subject: str) -> None:
    found = {*present, *matches(needed, present).values()}
    if absent := [name for name in needed if name not in found]:
        raise InvalidInputError(f"{subject} lacks the columns {listed(absent)}.")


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


def _check_policy_job(connection: Connection, spec: PolicyJobSpec) -> None:
    if isinstance(spec, StartPolicySpec):
        policies.require_free(connection, spec.name)
        dataset = _dataset(connection, spec.dataset)
        encoder_for(spec, dataset.by_name, dataset.rows, spec.features)
        Classes.declared("action", spec.actions or [], "actions")
    elif isinstance(spec, OffPolicySpec):
        present = _check_log(connection, spec)
        if spec.candidate is not None:
            _check_candidate(connection, spec, spec.candidate, present)
    else:
        _policy_with_a_log(connection, spec.policy)


def _policy_with_a_log(connection: Connection, name: str) -> PolicySpec:
    with _naming("policy"):
        entry = policies.get(connection, name)
    if not entry.decisions:
        raise InvalidInputError("policy: it has made no decisions yet.")
    return entry.spec


def _check_log(connection: Connection, spec: OffPolicySpec) -> list[str]:
    """Returns the columns that a candidate could use."""
    if spec.policy is None:
        spec_columns(spec, columns := _dataset(connection, str(spec.dataset)).by_name)
        return [*columns]
    policy = _policy_with_a_log(connection, spec.policy)
    if spec.action is not None:
        Classes(name="action", labels=policy.actions).find(spec.action, "action", "actions")
    return [*policy.features]


def _check_candidate(
    connection: Connection, spec: OffPolicySpec, name: str, present: list[str]
) -> None:
    with _naming("candidate"):
        candidate = policies.get(connection, name)
    if name == spec.policy or _are_the_same(connection, spec.dataset, candidate.dataset):
        raise InvalidInputError(
            "candidate: it has learned from this log, so it would look better than it is. "
            "Judge it on decisions that it has not seen."
        )
    _require_columns([*candidate.spec.features], present, "candidate: the log")


def _are_the_same(connection: Connection, *ids: str | None) -> bool:
    try:
        return len({datasets.get(connection, each or "").sha256 for each in ids}) == 1
    except NotFoundError:
        return False


def _dataset(connection: Connection, dataset_id: str) -> Dataset:
    with _naming("dataset"):
        return datasets.get(connection, dataset_id, lock=True)


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InvalidInputError(f"{field}: {error}") from None
