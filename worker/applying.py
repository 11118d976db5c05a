"""The jobs that apply a model and leave it as it is: `predict`, `evaluate` and `export`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from tabkiln.live import answers, evaluation
from tabkiln.live.catalog import trained_parent
from tabkiln.model import export as exporting
from tabkiln.specs import EvaluateSpec, PredictSpec
from tabkiln.storage.references import Head
from tabkiln.tables.encoding import Remarks
from tabkiln.tables.table import Table, matches
from tabkiln.tables.writing import write_parts

from .attempt import Attempt
from .workshop import Workshop


def predict(workshop: Workshop, attempt: Attempt) -> None:
    lease, remarks = attempt.lease, Remarks()
    spec = PredictSpec.model_validate(lease.spec)
    (head, model), (dataset, table) = workshop.model(lease), workshop.open(lease)
    by_name = dataset.by_name
    renamed = matches(model.encoder.names, by_name)
    spelled = {name: own for own, name in matches([*set(spec.keep)], by_name).items()}

    def kept(part: Table, name: str) -> pl.Series:
        column = by_name[spelled.get(name, name)]
        cells = part.cells([renamed.get(column.name, column.name)])
        return (column.read(cells) if column.type in ("number", "boolean") else cells).alias(name)

    def parts() -> Iterator[pl.DataFrame]:
        done = 0
        for part, encoded in answers.encoded_slices(model, table, remarks):
            prediction = model.read_out(model.answer(encoded), spec.interval, [])
            columns = answers.as_columns(model.target, prediction, spec.probabilities)
            yield answers.as_frame([kept(part, name) for name in dict.fromkeys(spec.keep)], columns)
            attempt.progress(0.95 * (done := done + part.rows) / table.rows)

    workshop.files.keep_output(lease.job_id, lease.attempt, partial(write_parts, parts()))
    _succeed(attempt, head, model, {"rows": table.rows, "warnings": remarks.warnings})


def evaluate(workshop: Workshop, attempt: Attempt) -> None:
    lease = attempt.lease
    (head, model), (_, table) = workshop.model(lease), workshop.open(lease)
    seed = EvaluateSpec.model_validate(lease.spec).seed
    report = evaluation.evaluate(model, table, seed, attempt.progress)
    _succeed(attempt, head, model, report.model_dump(mode="json"))


def export(workshop: Workshop, attempt: Attempt) -> None:
    lease = attempt.lease
    head, model = workshop.model(lease)
    exported = exporting.export(trained_parent(model))
    content = exported.SerializeToString()
    workshop.files.keep_output(lease.job_id, lease.attempt, lambda path: path.write_bytes(content))
    inputs = [{"name": column.name, "type": column.type} for column in model.encoder.inputs]
    outputs = [output.name for output in exported.graph.output]
    facts = {"format": "onnx", "bytes": len(content), "inputs": inputs, "outputs": outputs}
    _succeed(attempt, head, model, facts | {"classes": getattr(model.target, "labels", None)})


def _succeed(attempt: Attempt, head: Head, model: answers.Served, facts: dict[str, Any]) -> None:
    with attempt.transaction() as connection:
        attempt.lease.succeed(
            connection,
            {"model": head.key.name, "version": head.key.version, "step": model.step} | facts,
        )
