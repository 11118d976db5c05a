"""The commands for contextual bandits."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tabkiln.cli import arguments, outputs, reports
from tabkiln.cli.arguments import Fields, Json, Limit, Output, Reading, Table, loosely
from tabkiln.cli.reports import show
from tabkiln.cli.session import connected

app = typer.Typer(help="Choose actions, and learn from their rewards.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="POLICY")]
Actions = Annotated[list[str], Argument(metavar="ACTION...", help="Each is JSON, or else text.")]


@app.command()
def create(
    name: Name,
    actions: Actions,
    features: Annotated[
        list[str] | None,
        Option("--feature", metavar="COLUMN=TYPE", help="number, category, boolean or datetime."),
    ] = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """Make a policy that knows nothing yet."""
    types: dict[str, Any] = dict(arguments.pairs(features, "--feature"))
    spec = arguments.spec(fields, name=name, actions=[*map(loosely, actions)], features=types)
    with connected(as_json) as client:
        show(client.policies.create(**spec).describe(), reports.policy, as_json)


@app.command()
def start(
    name: Name, file: Table, fields: Fields = None, reading: Reading = None, as_json: Json = False
) -> None:
    """Make a policy from a table of contexts, each with an `action` and a `reward`."""
    spec = arguments.spec(fields, name=name)
    with connected(as_json) as client:
        policy = client.policies.start(log=arguments.file(file, reading), **spec)
        show(policy.describe(), reports.policy, as_json)


@app.command()
def decide(
    name: Name,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A context a row, if it has features.")
    ] = None,
    actions: Annotated[
        list[str] | None, Option("--action", help="Choose only among these. May be repeated.")
    ] = None,
    output: Output = None,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Write an id, an action and its probability for each row."""
    outputs.check(output, file)
    with connected(as_json) as client:
        table: Any = arguments.file(file, reading) if file else {}
        allowed = [*map(loosely, actions)] if actions else None
        outputs.write(client.policy(name).decide(table, actions=allowed), output, as_json)


@app.command()
def reward(name: Name, file: Table, reading: Reading = None, as_json: Json = False) -> None:
    """Teach a policy from a table with each decision's `id` and its `reward`."""
    with connected(as_json) as client:
        show(client.policy(name).reward(arguments.file(file, reading)), reports.counted, as_json)


@app.command()
def add_actions(name: Name, actions: Actions, as_json: Json = False) -> None:
    """They can be chosen from the next decision on."""
    with connected(as_json) as client:
        show(client.policy(name).add_actions([*map(loosely, actions)]), reports.policy, as_json)


@app.command()
def log(name: Name, output: Output = None, as_json: Json = False) -> None:
    """Write every decision, with its context, its probability and its reward."""
    outputs.check(output)
    with connected(as_json) as client:
        outputs.write(client.policy(name).log(), output, as_json)


@app.command()
def evaluate(
    name: Annotated[str | None, Argument(metavar="[POLICY]", help="Whose log to use.")] = None,
    file: Annotated[
        Path | None, Option("--log", metavar="FILE", help="Or a log as a table.")
    ] = None,
    candidate: Annotated[str | None, Option(metavar="POLICY", help="The one to judge.")] = None,
    action: Annotated[str | None, Option(help="Or one action, taken every time.")] = None,
    fields: Fields = None,
    reading: Reading = None,
    as_json: Json = False,
) -> None:
    """Estimate what another way of choosing would have earned on logged decisions."""
    if (name is None) == (file is None):
        raise typer.BadParameter("Name the log by one of POLICY and --log.")
    spec = arguments.spec(fields, candidate=candidate, action=action and loosely(action))
    with connected(as_json) as client:
        logged = arguments.file(file, reading) if file else client.policy(str(name))
        show(client.policies.evaluate(logged, **spec), reports.judged, as_json)


@app.command("list")
def list_policies(limit: Limit = 1000, as_json: Json = False) -> None:
    """By name."""
    with connected(as_json) as client:
        show(client.policies.list(limit), reports.policies, as_json)


@app.command("show")
def show_policy(name: Name, as_json: Json = False) -> None:
    """A policy's settings and its mean reward."""
    with connected(as_json) as client:
        show(client.policy(name).describe(), reports.policy, as_json)


@app.command()
def metrics(name: Name, as_json: Json = False) -> None:
    """How often each action was chosen, and what it earned."""
    with connected(as_json) as client:
        show(client.policy(name).metrics(), reports.actions, as_json)


@app.command()
def delete(name: Name) -> None:
    """Delete a policy, with all its decisions and rewards."""
    with connected() as client:
        client.policy(name).delete()
