"""An online version's log of lessons, and the snapshots that the log is trimmed behind."""

from collections.abc import Iterator, Mapping

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from tabkiln.errors import NotFoundError, listed
from tabkiln.model.stored import Stored
from tabkiln.online.snapshots import to_drop
from tabkiln.resources import Snapshot
from tabkiln.storage.database import Now
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import STORED, heads, lessons, snapshots

KEPT_SNAPSHOTS = 20
_APPEND = insert(lessons)
_ADVANCE = (
    update(heads)
    .where(heads.c.name == bindparam("model"), heads.c.version == bindparam("number"))
    .values(step=heads.c.step + bindparam("rows"))
)
_AFTER = (
    select(lessons.c.step, *lessons.c[STORED])
    .where(lessons.c.name == bindparam("name"), lessons.c.version == bindparam("version"))
    .where(lessons.c.step >= bindparam("step"))
    .order_by(lessons.c.step)
)


def append(connection: Connection, key: VersionKey, by_step: Mapping[int, Stored]) -> None:
    """Each lesson is filed under the step that the version had before it."""
    rows = [key._asdict() | {"step": step} | vars(lesson) for step, lesson in by_step.items()]
    connection.execute(_APPEND, rows)


def advance(connection: Connection, key: VersionKey, rows: int) -> None:
    connection.execute(_ADVANCE, {"model": key.name, "number": key.version, "rows": rows})


def since(connection: Connection, key: VersionKey, step: int) -> Iterator[tuple[int, Stored]]:
    rows = connection.execute(_AFTER, key._asdict() | {"step": step}).all()
    return ((start, Stored(*lesson)) for start, *lesson in rows)


def add_snapshot(connection: Connection, key: VersionKey, step: int, snapshot: Stored) -> bool:
    """Returns False, and does nothing, if there is already one as new as this."""
    older = heads.c.snapshot.is_(None) | (heads.c.snapshot < step)
    if not connection.execute(
        update(heads).where(key.of(heads), older).values(snapshot=step)
    ).rowcount:
        return False
    connection.execute(
        insert(snapshots).values(**key._asdict(), step=step, created_at=Now(), **vars(snapshot))
    )
    connection.execute(delete(lessons).where(key.of(lessons), lessons.c.step < step))
    steps = [each.step for each in list_snapshots(connection, key)]
    if len(steps) > KEPT_SNAPSHOTS:
        dropped = snapshots.c.step == to_drop(steps[::-1])
        connection.execute(delete(snapshots).where(key.of(snapshots), dropped))
    return True


def list_snapshots(connection: Connection, key: VersionKey) -> list[Snapshot]:
    """Newest first."""
    query = select(snapshots.c.step, snapshots.c.created_at).where(key.of(snapshots))
    return [
        *map(Snapshot.model_validate, connection.execute(query.order_by(snapshots.c.step.desc())))
    ]


def fetch_snapshot(connection: Connection, key: VersionKey, step: int | None = None) -> Stored:
    """The one at this step, or the newest."""
    query = select(*snapshots.c[STORED]).where(key.of(snapshots))
    if step is not None:
        query = query.where(snapshots.c.step == step)
    if row := connection.execute(query.order_by(snapshots.c.step.desc()).limit(1)).first():
        return Stored(*row)
    if not (steps := [each.step for each in list_snapshots(connection, key)]):
        raise key.deleted()
    raise NotFoundError(f"{key} has snapshots only at the steps {listed(steps, KEPT_SNAPSHOTS)}.")
