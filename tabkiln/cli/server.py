"""The commands that run the service itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from tabkiln.errors import TabkilnError

app = typer.Typer()
_command = partial(app.command, rich_help_panel="Running the service")


@contextmanager
def _processes() -> Iterator[ModuleType]:
    """Imported late, so that --help is quick. An error of ours is shown without a traceback."""
    from tabkiln.cli import processes

    try:
        yield processes
    except TabkilnError as error:
        typer.echo(f"tabkiln: {error}", err=True)
        raise typer.Exit(1) from None


@_command()
def serve(
    host: Annotated[str, typer.Option(help="Not loopback? Set TABKILN_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    home: Annotated[Path | None, typer.Option(help="Data folder; ~/.tabkiln by default.")] = None,
    processes: Annotated[int, typer.Option(min=1, help="API processes.")] = 1,
    workers: Annotated[int, typer.Option(min=0, help="Job slots; 0 starts none.")] = 2,
) -> None:
    """Migrate the database, then run the API and the workers."""
    if home is not None:
        os.environ["TABKILN_HOME"] = str(home)  # the child processes read it too
    with _processes() as run:
        run.serve(host, port, processes, workers)


@_command()
def worker(concurrency: Annotated[int, typer.Option(min=1, help="Job slots.")] = 2) -> None:
    """Run jobs, with the same TABKILN_* settings as the API."""
    with _processes() as run:
        run.worker(concurrency)


@_command()
def check() -> None:
    """Exit with 0 if the database is migrated and the broker can be reached."""
    with _processes() as run:
        run.check()


@_command()
def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    with _processes() as run:
        run.migrate()


@_command()
def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Copy all that TABKILN_HOME stores, even while it is served. `serve --home` restores it."""
    with _processes() as run:
        run.backup(folder)
