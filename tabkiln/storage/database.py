"""Connections and transactions, alike on SQLite and PostgreSQL."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Float, Table, create_engine, event, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from tabkiln.settings import Settings

# The database cannot be had just now, and the same call may work later.
UNAVAILABLE = (OperationalError, PoolTimeoutError, Timeout)
_PATIENCE = 30
_TURNS = 1024  # names share this many locks
_TAKE_TURN = text("SELECT pg_advisory_xact_lock(1, :turn)")


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(
            settings.database_url
            or URL.create("sqlite", database=str(settings.in_home("tabkiln.db")))
        )
        self._file = url.database
        self._writer: FileLock | None = None
        if url.get_backend_name() == "sqlite":
            self._engine = create_engine(url, connect_args={"timeout": _PATIENCE})
            event.listen(self._engine, "connect", _configure_sqlite)
            self._writer = _file_lock(f"{self._file}.lock")
        else:
            # A frozen process must not keep its row locks for ever.
            limits = ("idle_in_transaction_session_timeout", "lock_timeout")
            options = " ".join(f"-c {limit}={_PATIENCE}s" for limit in limits)
            arguments = {"connect_timeout": 5, "options": options}
            self._engine = create_engine(url, connect_args=arguments, pool_pre_ping=True)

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
            self._writer or nullcontext(),
            nullcontext(within) if within else self.read() as connection,
            connection.get_transaction() or connection.begin(),
        ):
            if self._writer:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def turn(self, name: str) -> Iterator[Connection]:
        """Keeps out other turns of this name, in any process, but holds up no reader or writer."""
        turn = zlib.crc32(name.encode()) % _TURNS
        with (
            _file_lock(f"{self._file}.turns/{turn}") if self._writer else nullcontext(),
            self.read() as connection,
        ):
            if not self._writer:
                connection.execute(_TAKE_TURN, {"turn": turn})
            yield connection

    def close(self) -> None:
        self._engine.dispose()


def _file_lock(path: str) -> FileLock:
    return FileLock(path, timeout=_PATIENCE, poll_interval=0.002)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `write` begins transactions itself
    connection.create_function("clock", 0, time.time)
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


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
