"""Each version's running scores, and their history."""

import math
import time
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from tabkiln.online.report import Point
from tabkiln.online.scores import Period, Scoreboard, Sums
from tabkiln.specs import Task
from tabkiln.storage.database import Now
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import heads, periods

KEPT_PERIODS = 10_000
_IS_HEAD = (heads.c.name == bindparam("model")) & (heads.c.version == bindparam("number"))
_READ = select(heads.c.scores).where(_IS_HEAD)
_WRITE = update(heads).where(_IS_HEAD).values(step=heads.c.step + bindparam("learned"))


def read(connection: Connection, key: VersionKey) -> Scoreboard | None:
    """None if the version has been deleted."""
    text = connection.scalar(_READ, {"model": key.name, "number": key.version})
    return text and Scoreboard.model_validate_json(text)


def write(
    connection: Connection,
    key: VersionKey,
    board: Scoreboard,
    filled: Sequence[Period],
    learned: int,
) -> bool:
    """Also moves the version's step on by `learned`. Returns whether the version still exists."""
    values = {"model": key.name, "number": key.version, "scores": board.model_dump_json()}
    if not connection.execute(_WRITE, values | {"learned": learned}).rowcount:
        return False
    if filled:
        rows = [key._asdict() | period.model_dump() for period in filled]
        connection.execute(insert(periods).values(at=Now()), rows)
        old = periods.c.number <= filled[-1].number - KEPT_PERIODS
        connection.execute(delete(periods).where(key.of(periods), old))
    return True


def history(
    connection: Connection, key: VersionKey, task: Task, board: Scoreboard, step: int, points: int
) -> list[Point]:
    """Oldest first, with periods joined so that there are no more than `points`."""
    query = select(*periods.c["sums", "step", "at"]).where(key.of(periods))
    rows = connection.execute(query.order_by(periods.c.number))
    parts = [(Sums(**sums), step, at) for sums, step, at in rows]
    if board.latest.rows:
        parts.append((board.latest, step, time.time()))
    size = math.ceil(len(parts) / points) or 1
    runs = (parts[start : start + size] for start in range(0, len(parts), size))
    return [
        Point(**dict(Sums.joined([p[0] for p in run]).scores(task)), step=run[-1][1], at=run[-1][2])
        for run in runs
    ]
