from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from tabkiln.decisions.report import PolicyMetrics, PolicyState
from tabkiln.live import policies as live
from tabkiln.resources import Page
from tabkiln.specs import Actions, PolicySpec, Spec
from tabkiln.storage import policies, tallies

from ..context import Idempotent, Limit, Shared

router = APIRouter(prefix="/v1/policies", tags=["decisions"])


class MoreActions(Spec):
    actions: Actions


@router.post("", status_code=201)
def create_policy(spec: PolicySpec, response: Response, change: Idempotent) -> PolicyState:
    """A policy that knows nothing yet. The `start_policy` job makes one from a log."""

    def create(connection: Connection) -> PolicyState:
        live.create(connection, spec)
        return policies.describe(connection, policies.get(connection, spec.name))

    response.headers["Location"] = f"{router.prefix}/{spec.name}"
    return change.commit(spec.model_dump_json(), PolicyState, create)


@router.get("")
def list_policies(
    services: Shared, cursor: str | None = None, limit: Limit = 100
) -> Page[PolicyState]:
    """By name."""
    with services.database.read() as connection:
        return policies.page(connection, cursor, limit)


@router.get("/{name}")
def get_policy(name: str, services: Shared) -> PolicyState:
    with services.database.read() as connection:
        return policies.describe(connection, policies.get(connection, name))


@router.delete("/{name}", status_code=204)
def delete_policy(name: str, services: Shared) -> None:
    """With all its decisions and rewards."""
    database = services.database
    with database.turn(policies.stored_name(name)) as connection, database.write(connection):
        policies.remove(connection, name)
    database.give_back_space()


@router.post("/{name}/actions")
def add_actions(name: str, more: MoreActions, change: Idempotent) -> PolicyState:
    """They can be chosen from the next decision on."""

    def add(connection: Connection) -> PolicyState:
        live.add_actions(connection, name, more.actions)
        return policies.describe(connection, policies.get(connection, name))

    return change.commit(more.model_dump_json(), PolicyState, add)


@router.get("/{name}/metrics")
def get_policy_metrics(
    name: str, services: Shared, points: Annotated[int, Query(ge=1, le=1000)] = 200
) -> PolicyMetrics:
    """The mean reward and each action's share, in all and over time."""
    with services.database.read() as connection:
        entry = policies.get(connection, name)
        key, actions = entry.key, entry.spec.actions
        return PolicyMetrics(
            **dict(tallies.totals(connection, key)),
            policy=name,
            step=entry.head.step,
            actions=tallies.by_action(connection, key, actions),
            history=tallies.history(connection, key, len(actions), entry.decisions, points),
        )
