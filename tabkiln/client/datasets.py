from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import polars as pl

from tabkiln.client.connection import Connection, path
from tabkiln.client.errors import UnavailableError, warn
from tabkiln.client.tables import Table, as_file
from tabkiln.errors import TabkilnError
from tabkiln.resources import Dataset

Data: TypeAlias = Table | Dataset

_PAGE_ROWS = 1000


class Datasets:
    """The tables that are stored on the server. A `Dataset` can be given to any job."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def upload(self, table: Table, name: str | None = None) -> Dataset:
        file = as_file(table)
        usual = "".join(filter(str.isprintable, file.name or ""))[:200]
        query = {"name": name or usual or None}
        dataset = self._connection.call(Dataset, "POST", path("datasets"), file=file, query=query)
        warn(dataset.warnings)
        return dataset

    def get(self, dataset_id: str) -> Dataset:
        return self._connection.call(Dataset, "GET", path("datasets", dataset_id))

    def rows(self, dataset_id: str, offset: int = 0, limit: int = 100) -> pl.DataFrame:
        """As the server understood them, with dates as ISO 8601 text."""
        route, rows = path("datasets", dataset_id, "rows"), []
        for start in range(0, limit, _PAGE_ROWS):
            query = {"offset": offset + start, "limit": min(limit - start, _PAGE_ROWS)}
            rows += (page := self._connection.send("GET", route, query=query).json()["rows"])
            if len(page) < _PAGE_ROWS:
                break
        return pl.DataFrame(rows, infer_schema_length=None)

    def delete(self, dataset_id: str) -> None:
        self._connection.send("DELETE", path("datasets", dataset_id))

    @contextmanager
    def lent(self, table: Data, *, keep: bool = False) -> Iterator[str]:
        """The id of a dataset. One that had to be uploaded is deleted when the block ends.

        With `keep`, it is deleted only if the block fails.
        """
        if isinstance(table, Dataset):
            yield table.id
            return
        dataset, is_unwanted = self.upload(table), True
        try:
            yield dataset.id
            is_unwanted = not keep
        except UnavailableError:  # its job may still be running
            is_unwanted = False
            raise
        finally:
            if is_unwanted:
                with suppress(TabkilnError):  # which would hide the block's own outcome
                    self.delete(dataset.id)

    def list(self, limit: int | None = None) -> list[Dataset]:
        """Newest first."""
        return self._connection.items(Dataset, path("datasets"), limit)
