"""The `shift` job."""

import polars as pl

from tabkiln.live.catalog import trained_parent
from tabkiln.live.sampler import sampled_table
from tabkiln.model.validation import Validation
from tabkiln.shift.shift import Trained, examine
from tabkiln.specs import ShiftSpec
from tabkiln.storage import datasets, validations, watches
from tabkiln.tables.table import Table

from .attempt import Attempt
from .workshop import Workshop


def run(workshop: Workshop, attempt: Attempt) -> None:
    lease = attempt.lease
    spec = ShiftSpec.model_validate(lease.spec)
    head, served = workshop.model(lease)
    model = trained_parent(served)
    with workshop.database.read() as connection:
        dataset_id, packed = validations.fetch(connection, head.key)
        dataset = datasets.get(connection, dataset_id)
        table: Table = (
            workshop.files.open(spec.dataset)
            if spec.dataset
            else sampled_table(connection, head.key.name, model.encoder)
        )
    trained = Trained(
        model, Validation.load(packed, model), workshop.files.open(dataset.id), dataset.by_name
    )
    if head.is_online:  # a correction would throw away what it has learned
        spec = spec.model_copy(update={"correction": "none"})
    outcome = examine(spec, trained, table, workshop.shelf(lease), attempt, workshop.hardware)
    report = outcome.report
    if head.is_online:
        report.warnings.append(
            f"{head.key} is an online version. This report is about its trained parent, "
            "and nothing is corrected."
        )
    if outcome.weights is not None:
        weights = pl.DataFrame({"weight": outcome.weights}).fill_nan(None)
        workshop.files.keep_output(lease.job_id, lease.attempt, weights.write_parquet)

    name, parent = head.key
    facts = report.model_dump(mode="json")
    with attempt.transaction() as connection:
        number = None
        if made := outcome.corrected:
            lineage = {"parent": parent, "report": facts}
            number = workshop.register(
                connection, lease, name, made.model, made.validation, dataset, lineage
            )
        checked = {"verdict": report.verdict, "reason": report.reason}
        watches.record(connection, name, version=parent, job=lease.job_id, **checked)
        lease.succeed(connection, {"model": name, "version": number, "parent": parent} | facts)
