"""A policy's log as a table."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache

import polars as pl
from pydantic_core import from_json, to_json

from tabkiln.live.answers import label_column
from tabkiln.model.target import Classes
from tabkiln.specs import PolicySpec
from tabkiln.storage import decisions, policies
from tabkiln.storage.database import Database, now
from tabkiln.storage.decisions import Decision
from tabkiln.storage.policies import Entry
from tabkiln.tables import values
from tabkiln.tables.table import RecordTable

_CELLS_A_PART = 200_000


def contexts_of(spec: PolicySpec, made: Sequence[Decision]) -> RecordTable:
    return RecordTable([dict(zip(spec.features, from_json(x.context), strict=True)) for x in made])


def parts(database: Database, entry: Entry, last: int | None = None) -> Iterator[pl.DataFrame]:
    """The decisions that the entry counts, or the last of them, oldest first."""
    size = max(1, _CELLS_A_PART // (len(entry.spec.features) + 10))
    for start in range(max(0, entry.decisions - (last or entry.decisions)), entry.decisions, size):
        with database.read() as connection:
            time = now(connection)
            made = decisions.between(
                connection, entry.key, start, min(start + size, entry.decisions)
            )
            policies.require_same(connection, entry)
        yield _frame(entry.spec, made, time)


def _frame(spec: PolicySpec, made: Sequence[Decision], time: float) -> pl.DataFrame:
    @cache
    def listed(places: Sequence[int]) -> str | None:
        is_all = len(places) == len(spec.actions)
        return None if is_all else to_json([spec.actions[place] for place in places]).decode()

    features = [
        cells if (kind := spec.features[name]) == "category" else values.parse(cells, kind)
        for name, cells in contexts_of(spec, made).columns([*spec.features])
    ]
    actions, wait = Classes(name="action", labels=spec.actions), spec.wait_seconds or 0
    allowed = [listed(tuple(x.allowed) if x.allowed else range(x.offered)) for x in made]
    return pl.DataFrame(
        [
            pl.Series("decision_id", [x.id for x in made]),
            pl.Series("decided_at", [datetime.fromtimestamp(x.at, UTC) for x in made]),
            *map(pl.Series.alias, features, spec.features),
            label_column(actions, [spec.actions[x.action] for x in made]),
            pl.Series("probability", [x.probability for x in made], pl.Float64),
            pl.Series("reward", [x.reward for x in made], pl.Float64),
            pl.Series("defaulted", [x.defaulted for x in made]),
            pl.Series("waiting", [not x.defaulted and x.at + wait > time for x in made]),
            pl.Series("allowed_actions", allowed, pl.String),
        ]
    )
