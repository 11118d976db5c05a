"""The commands that list, show, change and delete what the server holds."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tabkiln.cli import arguments, outputs, reports
from tabkiln.cli.arguments import Json, Limit, Output, Reading, Reference, Table
from tabkiln.cli.printing import say
from tabkiln.cli.reports import show
from tabkiln.cli.session import connected

models = typer.Typer(help="List, show, promote, roll back and delete models.", no_args_is_help=True)
jobs = typer.Typer(help="List, show, wait for, cancel and delete jobs.", no_args_is_help=True)
datasets = typer.Typer(help="List, show, upload and delete datasets.", no_args_is_help=True)
keys = typer.Typer(help="List, create and revoke API keys.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID")]
AliasName = Annotated[str, Option(help="A bare NAME means production.")]


@models.command("list")
def list_models(
    name: Annotated[str | None, Argument(help="List this model's versions instead.")] = None,
    limit: Limit = 1000,
    as_json: Json = False,
) -> None:
    """The version that each model serves."""
    with connected(as_json) as client:
        found = client.model(name).versions(limit) if name else client.models.list(limit)
        show(found, reports.models, as_json)


@models.command("show")
def show_model(model: Reference, as_json: Json = False) -> None:
    """A version's inputs, scores and aliases."""
    with connected(as_json) as client:
        show(client.model(model).describe(), reports.model, as_json)


@models.command()
def promote(
    model: Reference,
    alias: AliasName = "production",
    frozen: Annotated[bool, Option("--frozen", help="Refuse updates through it.")] = False,
    as_json: Json = False,
) -> None:
    """Point an alias at a version."""
    with connected(as_json) as client:
        show(client.model(model).promote(alias, frozen=frozen), reports.alias, as_json)


@models.command()
def rollback(name: str, alias: AliasName = "production", as_json: Json = False) -> None:
    """Point an alias where it pointed before."""
    with connected(as_json) as client:
        show(client.model(name).rollback(alias), reports.alias, as_json)


@models.command("delete")
def delete_model(model: Reference) -> None:
    """Delete one version, or with a bare NAME all of them."""
    with connected() as client:
        client.model(model).delete()


@jobs.command("list")
def list_jobs(
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"] | None = None,
    kind: str | None = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """Newest first."""
    with connected(as_json) as client:
        show(client.jobs.list(limit, kind=kind, status=status), reports.jobs, as_json)


@jobs.command("show")
def show_job(job: Id, as_json: Json = False) -> None:
    """A job's status, and its result or its error."""
    with connected(as_json) as client:
        show(client.jobs.get(job), reports.job, as_json)


@jobs.command()
def wait(job: Id, as_json: Json = False) -> None:
    """Wait for a job to end. Ctrl-C leaves it running."""
    with connected(as_json) as client:
        show(client.jobs.wait(job), reports.job, as_json)


@jobs.command("output")
def write_output(job: Id, output: Output = None, as_json: Json = False) -> None:
    """Write a job's table."""
    outputs.check(output)
    with connected(as_json) as client:
        outputs.write(client.jobs.output(job), output, as_json)


@jobs.command()
def cancel(job: Id, as_json: Json = False) -> None:
    """End a job at once, with no model."""
    with connected(as_json) as client:
        show(client.jobs.cancel(job), reports.job, as_json)


@jobs.command("delete")
def delete_job(job: Id) -> None:
    """Delete a job that has ended. A version that it made stays."""
    with connected() as client:
        client.jobs.delete(job)


@datasets.command("list")
def list_datasets(limit: Limit = 50, as_json: Json = False) -> None:
    """Newest first."""
    with connected(as_json) as client:
        show(client.datasets.list(limit), reports.datasets, as_json)


@datasets.command("show")
def show_dataset(dataset: Id, as_json: Json = False) -> None:
    """How a table was read, and the type of each column."""
    with connected(as_json) as client:
        show(client.datasets.get(dataset), reports.dataset, as_json)


@datasets.command()
def upload(
    file: Table, name: str | None = None, reading: Reading = None, as_json: Json = False
) -> None:
    """Store a table, and show how it was read."""
    with connected(as_json) as client:
        found = client.datasets.upload(arguments.file(file, reading), name)
        found.warnings = found.warnings if as_json else []  # the client has already told them
        show(found, reports.dataset, as_json)


@datasets.command("delete")
def delete_dataset(dataset: Id) -> None:
    """Models that were trained on it go on predicting, but cannot be checked for shift."""
    with connected() as client:
        client.datasets.delete(dataset)


@keys.command("list")
def list_keys(as_json: Json = False) -> None:
    """Without their secrets."""
    with connected(as_json) as client:
        show(client.keys.list(), reports.keys, as_json)


@keys.command("create")
def create_key(
    name: str,
    scope: Annotated[Literal["predict", "write", "admin"], Option()],
    as_json: Json = False,
) -> None:
    """Print a new key, which is shown only once. From the first on, every request needs one."""
    with connected(as_json) as client:
        show(client.keys.create(name, scope), lambda made: say(str(made.key)), as_json)


@keys.command()
def revoke(key: Id) -> None:
    """It stops working at once."""
    with connected() as client:
        client.keys.revoke(key)
