"""Counts of a policy's decisions and rewards, by action and by stretch of the log."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, func, select

from tabkiln.decisions.report import ActionTotals, Stretch, Totals
from tabkiln.specs import Label
from tabkiln.storage.database import upsert
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import tallies

_COUNTS = ("decisions", "rewards", "total")
_SUMS = select(*(func.coalesce(func.sum(column), 0) for column in tallies.c[_COUNTS]))


def add(
    connection: Connection,
    key: VersionKey,
    events: Iterable[tuple[int, int, float, int, int, float]],
) -> None:
    """Each has a decision's number, action and time, and what to add to the three counts."""
    rows: dict[tuple[int, int], dict[str, Any]] = {}
    for number, action, at, *counts in events:
        # Stretches lengthen as the log does, so that a billion decisions have 10,000 of them.
        start = number - number % (1 << max(4, number.bit_length() - 10))
        if (row := rows.get((start, action))) is None:
            row = rows[start, action] = dict.fromkeys(_COUNTS, 0) | key._asdict()
            row |= {"start": start, "action": action, "at": at}
        for name, count in zip(_COUNTS, counts, strict=True):
            row[name] += count
    # In one order, or two transactions could each wait for a row that the other has.
    connection.execute(_adding(connection.dialect), [rows[place] for place in sorted(rows)])


@cache
def _adding(dialect: Dialect) -> Insert:
    statement = upsert(dialect, tallies)
    sums = {name: tallies.c[name] + statement.excluded[name] for name in _COUNTS}
    return statement.on_conflict_do_update(index_elements=tallies.primary_key, set_=sums)


def totals(connection: Connection, key: VersionKey) -> Totals:
    return Totals.of(*connection.execute(_SUMS.where(key.of(tallies))).one())


def by_action(connection: Connection, key: VersionKey, actions: list[Label]) -> list[ActionTotals]:
    query = _SUMS.add_columns(tallies.c.action).where(key.of(tallies)).group_by(tallies.c.action)
    found = {place: counts for *counts, place in connection.execute(query)}
    return [
        ActionTotals.of(*found.get(place, (0, 0, 0)), action=action)
        for place, action in enumerate(actions)
    ]


def history(
    connection: Connection, key: VersionKey, actions: int, decisions: int, points: int
) -> list[Stretch]:
    """Oldest first, in no more than `points` runs of about one length."""
    run = (tallies.c.start // (decisions // points + 1)).label("run")
    query = _SUMS.add_columns(run, tallies.c.action, func.max(tallies.c.at))
    query = query.where(key.of(tallies), tallies.c.start < decisions, tallies.c.action < actions)
    rows = connection.execute(query.group_by("run", tallies.c.action).order_by("run"))
    stretches, so_far = [], 0
    for _, group in groupby(rows, lambda row: row.run):
        made, rewards, total, _, places, times = zip(*group, strict=True)
        shares, so_far = dict(zip(places, made, strict=True)), so_far + sum(made)
        stretches.append(
            Stretch(
                decisions=so_far,
                at=max(times),
                mean_reward=Totals.of(sum(made), sum(rewards), sum(total)).mean_reward,
                action_shares=[shares.get(place, 0) / sum(made) for place in range(actions)],
            )
        )
    return stretches
