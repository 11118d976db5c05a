"""One-row reads from the event loop, on a connection of their own.

Each prediction asks where its reference leads. SQLAlchemy and a thread would take longer over that
than the model does over the prediction, so the compiled query goes straight to the driver.
"""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import psycopg
from sqlalchemy import Engine, Select
from sqlalchemy.sql.compiler import SQLCompiler

_PATIENCE = 5


class Glance:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Any = None
        self._connecting = asyncio.Lock()
        self._compiled = lru_cache(None)(self._compile)

    async def first(self, query: Select[Any], values: Mapping[str, Any]) -> tuple[Any, ...] | None:
        text, fixed, order = self._compiled(query)
        values = {**fixed, **values}
        if self._engine.name == "sqlite":  # where a reader never waits for a writer
            self._connection = self._connection or self._engine.raw_connection()
            rows = self._connection.driver_connection.execute(
                text, [values[x] for x in order]
            ).fetchall()
        else:
            try:
                rows = await self._ask(text, values)
            except psycopg.OperationalError:  # once more, as the server may have been restarted
                rows = await self._ask(text, values)
        return rows[0] if rows else None

    async def close(self) -> None:
        if self._connection and (closing := self._connection.close()):
            await closing

    async def _ask(self, text: str, values: Mapping[str, Any]) -> Any:
        async with asyncio.timeout(_PATIENCE):
            if self._connection is None or self._connection.closed:
                await self._connect()
            return await (await self._connection.execute(text, values, prepare=True)).fetchall()

    async def _connect(self) -> None:
        async with self._connecting:
            if self._connection is None or self._connection.closed:
                address = self._engine.url.set(drivername="postgresql").render_as_string(False)
                self._connection = await psycopg.AsyncConnection.connect(address, autocommit=True)

    def _compile(self, query: Select[Any]) -> tuple[str, dict[str, Any], list[str]]:
        compiled = query.compile(self._engine)
        assert isinstance(compiled, SQLCompiler)
        fixed = {name: bind.value for bind, name in compiled.bind_names.items()}
        return compiled.string, fixed, compiled.positiontup or []
