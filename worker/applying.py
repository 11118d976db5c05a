"""The jobs that apply a model and leave it as it is: `predict`, `evaluate` and `export`."""

from pathlib import Path
from typing import Any

import polars as pl

from tabkiln.live import answers, evaluation
from tabkiln.live.catalog import trained_parent
from tabkiln.model import export as exporting
from tabkiln.specs import EvaluateSpec, PredictSpec
from tabkiln.storage.references import Head
from tabkiln.tables.encoding import Remarks
from tabkiln.tables.table import Table, matches

from .attempt import Attempt
from .workshop import Workshop


def predict(workshop: Workshop, attempt: Attempt) -> None:
    lease, remarks = attempt.lease, Remarks()
    spec = PredictSpec.model_validate(lease.spec)
    (head, model), (dataset, table) = workshop.model(lease), workshop.open(lease)
    by_name = {column.name: column for column in dataset.columns}
    renamed = matches(model.encoder.names, by_name)

    def kept(part: Table, name: str) -> pl.Series:
        cells, column = part.cells([renamed.get(name, name)]), by_name[name]
        return (column.read(cells) if column.type in ("number", "boolean") else cells).alias(name)

    def write(path: Path) -> None:
        """Each slice goes to a file of its own, so that memory does not grow with the table."""
        paths, done = [], 0
        for part, encoded in answers.encoded_slices(model, table, remarks):
            prediction = model.read_out(model.answer(encoded), spec.interval, [])
            columns = answers.as_columns(model.target, prediction, spec.probabilities)
            frame = answers.as_frame(
                [kept(part, name) for name in dict.fromkeys(spec.keep)], columns
            )
            paths.append(path.with_name(str(done)))
            frame.write_parquet(paths[-1], compression="uncompressed")
            attempt.progress(0.95 * (done := done + part.rows) / table.rows)
        pl.scan_parquet(paths, glob=False).sink_parquet(path)

    workshop.files.keep_output(lease.job_id, lease.attempt, write)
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
