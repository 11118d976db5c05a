"""Connections and transactions, alike on SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Float, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from tabkiln.settings import Settings

# The database cannot be had just now, and the same call may work later.
UNAVAILABLE = (OperationalError, PoolTimeoutError, Timeout)
_PATIENCE = 30


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(
            settings.database_url
            or URL.create("sqlite", database=str(settings.in_home("tabkiln.db")))
        )
        self._writer: FileLock | None = None
        if url.get_backend_name() == "sqlite":
            self._engine = create_engine(url, connect_args={"timeout": _PATIENCE})
            event.listen(self._engine, "connect", _configure_sqlite)
            self._writer = FileLock(f"{url.database}.lock", timeout=_PATIENCE, poll_interval=0.002)
        else:
            # A frozen process must not keep its row locks for ever.
            options = f"-c idle_in_transaction_session_timeout={_PATIENCE}s"
            arguments = {"connect_timeout": 5, "options": options}
            self._engine = create_engine(url, connect_args=arguments, pool_pre_ping=True)

    def read(self) -> Connection:
        return self._engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits when the block ends, and rolls back if it raises."""
        if self._writer is None:
            with self._engine.begin() as connection:
                yield connection
            return
        # SQLite before 3.51.3 can lose a commit that lands during another connection's checkpoint.
        # A checkpoint runs inside a commit, so holding this lock until then keeps the two apart.
        with self._writer, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()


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
