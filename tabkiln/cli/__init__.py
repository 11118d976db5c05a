"""The `tabkiln` command. Whatever is slow to import waits until a command runs."""

import typer

from tabkiln.cli import policies, records, server, work

app = typer.Typer(
    help="Upload a table, get a cross-validated MLP behind a prediction API.",
    epilog="The server is at TABKILN_URL (http://127.0.0.1:8000), with the key TABKILN_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(work.app)
app.add_typer(records.models, name="models")
app.add_typer(records.jobs, name="jobs")
app.add_typer(records.datasets, name="datasets")
app.add_typer(policies.app, name="policies")
app.add_typer(records.keys, name="keys")
app.add_typer(server.app)
