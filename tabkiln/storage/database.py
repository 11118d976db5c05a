"""Connections and transactions, alike on SQLite and PostgreSQL."""

import fcntl
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Float,
    Table,
    create_engine,
    event,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from tabkiln.errors import StoreUnavailableError
from tabkiln.settings import Settings
from tabkiln.storage.glance import Glance

T = TypeVar("T")


class LockTimeoutError(Exception):
    pass


# The database or the store cannot be had just now, and the same call may work later.
UNAVAILABLE = (
    *(OperationalError, PoolTimeoutError, LockTimeoutError, StoreUnavailableError),
    *(psycopg.OperationalError, sqlite3.OperationalError, TimeoutError),  # from a glance
)
_PATIENCE = 30
_MOST_IN = 10_000
_TURNS = 1024  # names share this many locks
_TAKE_TURN = text("SELECT pg_advisory_xact_lock(1, :turn)")


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(
            settings.database_url
            or URL.create("sqlite", database=str(settings.in_home("tabkiln.db")))
        )
        self._locks: str | None = None  # SQLite's folder of lock files
        if url.get_backend_name() == "sqlite":
            self._engine = create_engine(
                url, connect_args={"timeout": _PATIENCE}, hide_parameters=True
            )
            event.listen(self._engine, "connect", _configure_sqlite)
            self._locks = f"{url.database}.locks"
            Path(self._locks).mkdir(exist_ok=True)
        else:
            # A frozen process must not keep its row locks for ever.
            limits = ("idle_in_transaction_session_timeout", "lock_timeout")
            options = " ".join(f"-c {limit}={_PATIENCE}s" for limit in limits)
            arguments = {"connect_timeout": 5, "options": options}
            self._engine = create_engine(
                url, connect_args=arguments, pool_pre_ping=True, hide_parameters=True
            )
        self.glance = Glance(self._engine)

    def read(self) -> Connection:
        return self._engine.connect()

    @contextmanager
    def write(self, within: Connection | None = None) -> Iterator[Connection]:
        """A transaction that commits when the block ends, and rolls back if it raises.

        `within` is the connection of a turn, which this write is the last act of.
        """
        # SQLite before 3.51.3 can lose a commit that lands during another connection's checkpoint.
        # A checkpoint runs inside a commit, so holding this lock until then keeps the two apart.
        with (
            self._lock("write"),
            nullcontext(within) if within else self.read() as connection,
            connection.get_transaction() or connection.begin(),
        ):
            if self._locks:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def turn(self, name: str) -> Iterator[Connection]:
        """Keeps out other turns of this name, in any process, but holds up no reader or writer."""
        turn = zlib.crc32(name.encode()) % _TURNS
        with (
            self._lock(f"turn{turn}"),
            self.read() as connection,
        ):
            if not self._locks:
                connection.execute(_TAKE_TURN, {"turn": turn})
            yield connection

    def copy_to(self, path: Path) -> None:
        """SQLite as it is at one instant, while others go on writing."""
        with self.read() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    def give_back_space(self) -> None:
        """Shrink SQLite's files after a deletion. PostgreSQL reuses the space by itself."""
        if self._locks:
            with self._lock("write"), self.read() as connection:
                driver = connection.connection.driver_connection
                assert driver
                driver.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def _lock(self, name: str) -> AbstractContextManager[None]:
        return _locked(f"{self._locks}/{name}") if self._locks else nullcontext()

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The filelock package would add a fifth to the time of a single-row update."""
    deadline = time.monotonic() + _PATIENCE
    with Path(path).open("ab", buffering=0) as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise LockTimeoutError(path) from None
                time.sleep(0.001)
        try:
            yield
        finally:  # closing would not do, if a child has been forked meanwhile
            fcntl.flock(file, fcntl.LOCK_UN)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `write` begins transactions itself
    connection.create_function("clock", 0, time.time)
    if not connection.execute("PRAGMA page_count").fetchone()[0]:  # only a new file can take it
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the one clock that all machines share."""

    type = Float()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "clock()"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


_NOW = select(Now())


def now(connection: Connection) -> float:
    return connection.execute(_NOW).scalar_one()


def upsert(dialect: Dialect, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)


def in_runs(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Short enough for one IN."""
    return (items[start : start + _MOST_IN] for start in range(0, len(items), _MOST_IN))
