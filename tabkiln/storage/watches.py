"""Watched models: the sample of the rows that each serves, and the latest verdict on any model."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from tabkiln.errors import NotFoundError, quoted
from tabkiln.resources import Checked, Watch
from tabkiln.specs import WatchSpec
from tabkiln.storage.database import Now, upsert
from tabkiln.storage.schema import UNFINISHED, jobs, samples, verdicts, watches


def put(connection: Connection, name: str, spec: WatchSpec) -> None:
    """A new schedule starts a new sample, since rows are ranked by how long they should last."""
    connection.execute(delete(watches).where(watches.c.name == name, ~_has_schedule(spec)))
    values = dict(spec) | {"due_at": spec.every_seconds and Now() + spec.every_seconds}
    statement = upsert(connection.dialect, watches).values(name=name, has_news=False, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))
    add_to_sample(connection, name, spec, [])


def get(connection: Connection, name: str) -> Watch:
    if (spec := every(connection).get(name)) is None:
        raise NotFoundError(f"The model {quoted(name)} is not watched.")
    count = connection.execute(select(func.count()).where(samples.c.name == name)).scalar_one()
    return Watch(**dict(spec), model=name, sampled_rows=count)


def every(connection: Connection) -> dict[str, WatchSpec]:
    rows = connection.execute(select(*watches.c["name", "rows", "every_seconds"]))
    return {name: WatchSpec(rows=count, every_seconds=seconds) for name, count, seconds in rows}


def remove(connection: Connection, name: str) -> None:
    get(connection, name)
    connection.execute(delete(watches).where(watches.c.name == name))


def add_to_sample(
    connection: Connection, name: str, spec: WatchSpec, ranked: Sequence[tuple[float, bytes]]
) -> float | None:
    """Keep the rows of highest priority. Returns what a row must beat, once the sample is full."""
    touch = update(watches).where(watches.c.name == name, _has_schedule(spec)).values(has_news=True)
    if (most := connection.scalar(touch.returning(watches.c.rows))) is None:
        return None
    if ranked:
        rows = [{"name": name, "priority": priority, "row": row} for priority, row in ranked]
        connection.execute(insert(samples), rows)
    priorities = select(samples.c.priority).where(samples.c.name == name)
    floor: float | None = connection.scalar(
        priorities.order_by(samples.c.priority.desc()).offset(most).limit(1)
    )
    if floor is not None:
        connection.execute(
            delete(samples).where(samples.c.name == name, samples.c.priority <= floor)
        )
    return floor


def _has_schedule(spec: WatchSpec) -> ColumnElement[bool]:
    return watches.c.every_seconds.is_not_distinct_from(spec.every_seconds)


def sample(connection: Connection, name: str) -> Sequence[bytes]:
    return connection.scalars(select(samples.c.row).where(samples.c.name == name)).all()


_CHECKING = select(jobs.c.id).where(
    jobs.c.status.in_(UNFINISHED),
    jobs.c.dataset.is_(None),
    jobs.c.model.startswith(watches.c.name + "@"),
)
_IS_DUE = (watches.c.due_at < Now()) & watches.c.has_news & ~_CHECKING.exists()


def due(connection: Connection) -> Sequence[str]:
    """Those whose time has come, which have served rows since, and are not being checked."""
    return connection.scalars(select(watches.c.name).where(_IS_DUE)).all()


def claim(connection: Connection, name: str) -> bool:
    """Whether this is the call that gets to submit the check."""
    later = {"due_at": Now() + watches.c.every_seconds, "has_news": False}
    statement = update(watches).where(watches.c.name == name, _IS_DUE).values(later)
    return bool(connection.execute(statement).rowcount)


def record(connection: Connection, name: str, **checked: object) -> None:
    values = checked | {"at": Now()}
    statement = upsert(connection.dialect, verdicts).values(name=name, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))


def latest(connection: Connection, name: str) -> Checked | None:
    row = connection.execute(select(verdicts).where(verdicts.c.name == name)).first()
    return None if row is None else Checked.model_validate(row)
