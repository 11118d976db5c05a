"""The jobs on logs of decisions: `export_decisions`, `start_policy` and `off_policy`."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tabkiln.decisions import off_policy
from tabkiln.decisions.logged import Logged
from tabkiln.decisions.off_policy import Candidate
from tabkiln.errors import NotFoundError, quoted
from tabkiln.live import exporting
from tabkiln.live.catalog import Catalog
from tabkiln.model.target import Classes
from tabkiln.online import snapshots
from tabkiln.online.replay import BLOCK_ROWS
from tabkiln.reading import files
from tabkiln.reading.files import ReadFile
from tabkiln.reading.options import Limits, ReadOptions
from tabkiln.reading.source import Source
from tabkiln.specs import OffPolicySpec, PolicySpec, StartPolicySpec
from tabkiln.storage import datasets, decisions, policies
from tabkiln.storage.leases import LeaseLostError
from tabkiln.storage.policies import Entry
from tabkiln.tables.columns import describe
from tabkiln.tables.table import FrameTable
from tabkiln.tables.writing import write_parts

from .attempt import Attempt
from .workshop import Workshop


def export(workshop: Workshop, attempt: Attempt) -> None:
    lease, store = attempt.lease, workshop.files
    entry = _entry(workshop, lease.spec["policy"])
    with store.scratch() as folder:
        file = _write_log(workshop, attempt, entry, None, path := folder / "log", 0.9)
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        dataset = datasets.described(file, f"{entry.spec.name} decisions", digest)
        store.keep_output(lease.job_id, lease.attempt, path.replace)
        store.keep(dataset.id, file.table.path)
    try:
        with attempt.transaction() as connection:
            datasets.add(connection, dataset)
            facts = {"policy": entry.spec.name, "dataset": dataset.id, "rows": dataset.rows}
            lease.succeed(connection, facts)
    except LeaseLostError:
        store.remove(dataset.id)
        raise


def start(workshop: Workshop, attempt: Attempt) -> None:
    spec = StartPolicySpec.model_validate(attempt.lease.spec)
    dataset, table = workshop.open(attempt.lease)
    logged = Logged.read(spec, table, dataset.by_name, spec.features, spec.actions)
    logged = replace(logged, encoder=logged.encoder.with_missing(dataset.reading.missing or ()))
    (learner, lesson), rows = logged.lesson(), len(logged.kept)
    done = itertools.count(step=BLOCK_ROWS)
    learner.learn(lesson[logged.order(spec.seed)], lambda: attempt.progress(next(done) / rows))
    found = {
        "actions": logged.actions.labels,
        "features": {column.name: column.type for column in logged.encoder.inputs},
    }
    settled = spec.model_dump(include=set(PolicySpec.model_fields), exclude_unset=True) | found
    policy = PolicySpec.model_validate(settled)
    with attempt.transaction() as connection:
        policies.add(connection, policy, snapshots.dump(learner), rows, dataset.id)
        facts = {"policy": spec.name, "rows": rows, "warnings": logged.warnings}
        attempt.lease.succeed(connection, facts | found)


def evaluate(workshop: Workshop, attempt: Attempt) -> None:
    spec = OffPolicySpec.model_validate(attempt.lease.spec)
    with workshop.files.scratch() as folder:
        logged = _read_log(workshop, attempt, spec, folder)
        if spec.candidate is None:
            candidate = Candidate(Classes(name="action", labels=[spec.action]))
        else:
            entry = _entry(workshop, spec.candidate)
            with workshop.database.read() as connection:
                policy = Catalog().policy(entry.head).model(connection, entry.head)
            candidate = Candidate(
                policy.with_later(entry.spec.actions), policy, entry.spec.exploration
            )
            seen = _seen_by(workshop, entry, logged.table)
            logged = logged.without(seen, f"that {quoted(spec.candidate)} has learned from")
        report = off_policy.evaluate(
            logged,
            spec.probability_column,
            candidate,
            spec.seed,
            lambda share: attempt.progress(0.2 + 0.8 * share),
        )
    with attempt.transaction() as connection:
        attempt.lease.succeed(connection, report.model_dump(mode="json"))


def _entry(workshop: Workshop, name: str) -> Entry:
    with workshop.database.read() as connection:
        return policies.get(connection, name)


def _write_log(
    workshop: Workshop, attempt: Attempt, entry: Entry, last: int | None, path: Path, share: float
) -> ReadFile:
    """Typed at `path`, and beside it as a dataset's cells. `share` is of the job's time."""

    def parts() -> Iterator[pl.DataFrame]:
        done, rows = 0, min(entry.decisions, last or entry.decisions)
        for part in exporting.parts(workshop.database, entry, last):
            attempt.progress(share * (done := done + len(part)) / rows)
            yield part

    write_parts(parts(), path)
    return files.read(Source(path), ReadOptions(), Limits())


def _read_log(workshop: Workshop, attempt: Attempt, spec: OffPolicySpec, folder: Path) -> Logged:
    if spec.policy is None:
        dataset, table = workshop.open(attempt.lease)
        table = FrameTable(table.frame.tail(spec.last)) if spec.last else table
        return Logged.read(spec, table, dataset.by_name, None, None)
    entry = _entry(workshop, spec.policy)
    table = _write_log(workshop, attempt, entry, spec.last, folder / "log", 0.2).table
    columns = {column.name: column for column in describe(table)[0]}
    return Logged.read(spec, table, columns, entry.spec.features, entry.spec.actions)


def _seen_by(workshop: Workshop, entry: Entry, table: FrameTable) -> NDArray[np.bool_]:
    """The rows that a policy made or started from. It would look too good on them."""
    if "decision_id" not in table.names:
        return np.zeros(table.rows, bool)
    ids = table.cells(["decision_id"]).fill_null("")
    with workshop.database.read() as connection:
        seen = ids.is_in([*decisions.find(connection, entry.key, ids.to_list())])
    if entry.dataset is not None:
        try:
            first = workshop.files.open(entry.dataset)
        except NotFoundError:  # then any decision from before the policy may have been in it
            table.require(["decided_at"])
            seen |= pl.Series(
                table.times("decided_at", "iso").astype(float) / 1000 < entry.created_at
            )
        else:
            if "decision_id" in first.names:
                seen |= ids.is_in(first.cells(["decision_id"]).implode())
    return seen.to_numpy()
