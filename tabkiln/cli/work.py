"""The commands that make and use models."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tabkiln.cli import arguments, outputs, reports
from tabkiln.cli.arguments import STDIN, Fields, Json, Output, Promote, Reading, Reference, Table
from tabkiln.cli.printing import remark, say
from tabkiln.cli.reports import show
from tabkiln.cli.session import Exit, connected

app = typer.Typer()


@app.command()
def train(
    file: Table,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    name: Annotated[str | None, Option(help="An existing name gets a new version.")] = None,
    task: Literal["classification", "regression"] | None = None,
    metric: Annotated[str | None, Option(help="Such as rmse, log_loss, auc or f1.")] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not an input. May be repeated.")
    ] = None,
    effort: Annotated[Literal["default", "best"] | None, Option(help="best searches.")] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS")] = None,
    promote: Promote = False,
    fields: Fields = None,
    reading: Reading = None,
    wait: Annotated[bool, Option(help="Or print the job's id and leave it running.")] = True,
    as_json: Json = False,
) -> None:
    """Train a cross-validated model on a table."""
    spec = arguments.spec(
        fields,
        name=name,
        task=task,
        metric=metric,
        ignore=ignore,
        effort=effort,
        time_limit=time_limit,
        promote=promote,
    )
    with connected(as_json) as client:
        table = arguments.file(file, reading)
        if not wait:
            with client.datasets.lent(table, keep=True) as dataset:
                job = client.jobs.submit("train", dataset=dataset, target=target, **spec)
            show(job, lambda job: say(job.id), as_json)
            return
        model = client.train(table, target, **spec)
        show(model.report, reports.trained, as_json)
        _mention_promotion(model.name, model.report.version, spec)


@app.command()
def predict(
    model: Reference,
    file: Table,
    output: Output = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy it, as for an id. May be repeated.")
    ] = None,
    probabilities: Annotated[bool, Option(help="A column for each class.")] = True,
    interval: Annotated[float | None, Option(help="Such as 0.9, for regression.")] = None,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Predict for each row of a table, to a file or as CSV on standard output."""
    outputs.check(output, file)
    with connected(as_json) as client:
        table = arguments.file(file, reading)
        frame = client.predict(
            model, table, keep=keep or [], probabilities=probabilities, interval=interval
        )
        outputs.write(frame, output, as_json)


@app.command()
def shift(
    model: Reference,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="New rows; by default, the watched traffic.")
    ] = None,
    correction: Literal["auto", "none", "covariate", "label"] = "auto",
    promote: Promote = False,
    check: Annotated[
        bool, Option("--check", help="Exit with 8 unless the verdict is none.")
    ] = False,
    fields: Fields = None,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Say how new rows differ from the training rows, and correct the model for it."""
    spec = arguments.spec(fields, correction=correction, promote=promote)
    with connected(as_json) as client:
        report = client.model(model).shift(file and arguments.file(file, reading), **spec)
        show(report, reports.shifted, as_json)
        _mention_promotion(report.model, report.version, spec)
    if check and report.verdict != "none":
        raise typer.Exit(Exit.SHIFTED)


@app.command()
def update(
    model: Reference,
    file: Annotated[
        Path, Argument(metavar="[FILE]", help="Any table, or - for a pipe of NDJSON or CSV.")
    ] = STDIN,
    new_classes: Annotated[bool, Option("--new-classes", help="Learn unknown labels.")] = False,
    stream: Annotated[
        str | None, Option(metavar="NAME", help="A rerun with this name skips what was learned.")
    ] = None,
    offset: Annotated[int, Option(min=0, help="The first row's place in that stream.")] = 0,
    atomic: Annotated[bool, Option("--atomic", help="Learn every row or none.")] = False,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Teach a model labelled rows, from a file or as they arrive on a pipe."""
    if file == STDIN and sys.stdin.isatty():
        raise typer.BadParameter("Name a file, or pipe rows in.", param_hint="FILE")
    with connected(as_json) as client, arguments.file_or_pipe(file, reading) as rows:
        receipt = client.model(model).update(
            rows, new_classes=new_classes, atomic=atomic, stream=stream, offset=offset
        )
        show(receipt, reports.receipt, as_json)
        if stream and (before := (receipt.offset or 0) - receipt.learned) > offset:
            remark(f"The stream {stream} already had {before:,} rows, so those were skipped.")


@app.command()
def evaluate(model: Reference, file: Table, reading: Reading = None, as_json: Json = False) -> None:
    """Score a model on labelled rows, and rank its columns by importance."""
    with connected(as_json) as client:
        report = client.model(model).evaluate(arguments.file(file, reading))
        show(report, reports.evaluated, as_json)


@app.command()
def finetune(
    model: Reference,
    file: Table,
    promote: Promote = False,
    fields: Fields = None,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Train a new version on a new table, from the old version's weights."""
    spec = arguments.spec(fields, promote=promote)
    with connected(as_json) as client:
        made = client.model(model).finetune(arguments.file(file, reading), **spec)
        show(made.report, reports.finetuned, as_json)
        _mention_promotion(made.name, made.report.version, spec)


@app.command()
def export(model: Reference, file: Annotated[Path, Argument(dir_okay=False)]) -> None:
    """Write a model to a file as ONNX."""
    with connected() as client:
        client.model(model).export(file)


def _mention_promotion(name: str, version: int | None, spec: dict[str, object]) -> None:
    if version and version > 1 and not spec["promote"]:
        remark(f"To serve this version as {name}, run: tabkiln models promote {name}@{version}")
