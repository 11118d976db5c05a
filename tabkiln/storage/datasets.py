"""What is known of each dataset. Its cells are in the file store."""

from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Text, cast, delete, insert, select

from tabkiln.errors import ConflictError, NotFoundError, quoted
from tabkiln.reading.files import ReadFile
from tabkiln.resources import Dataset, NewDataset, Page
from tabkiln.storage.database import Now
from tabkiln.storage.pages import newest_first
from tabkiln.storage.schema import UNFINISHED, aliases, datasets, jobs, validations, watches
from tabkiln.tables.columns import describe


def described(file: ReadFile, name: str, sha256: str, day_first: bool | None = None) -> NewDataset:
    columns, warnings = describe(file.table, file.declared_text, day_first)
    return NewDataset(
        id=uuid4().hex,
        name=name,
        reading=file.reading,
        sha256=sha256,
        rows=file.table.rows,
        columns=columns,
        warnings=file.warnings + warnings,
    )


def add(connection: Connection, dataset: NewDataset) -> Dataset:
    fields: dict[str, Any] = dataset.model_dump()
    connection.execute(insert(datasets).values(created_at=Now(), **fields))
    return get(connection, dataset.id)


def get(connection: Connection, dataset_id: str, *, lock: bool = False) -> Dataset:
    """With `lock`, the dataset cannot be deleted until this transaction ends."""
    query = select(datasets).where(datasets.c.id == dataset_id)
    row = connection.execute(query.with_for_update() if lock else query).mappings().first()
    if row is None:
        raise NotFoundError(f"There is no dataset with the id {quoted(dataset_id)}.")
    return Dataset.model_validate(row)


def page(connection: Connection, cursor: int | None, limit: int) -> Page[Dataset]:
    return newest_first(connection, datasets, Dataset, cursor, limit)


def remove(connection: Connection, dataset_id: str) -> None:
    get(connection, dataset_id, lock=True)
    trained = select(validations).where(validations.c.dataset == dataset_id).subquery()
    versions = select(trained.c.name + "@" + cast(trained.c.version, Text))
    is_compared = (jobs.c.kind == "shift") & jobs.c.model.in_(versions)
    unfinished = jobs.c.status.in_(UNFINISHED) & ((jobs.c.dataset == dataset_id) | is_compared)
    if user := connection.scalar(select(jobs.c.id).where(unfinished).limit(1)):
        raise ConflictError(f"Job {user} needs this dataset. Cancel it, or wait for it to end.")
    watched = select(watches.c.name).where(
        watches.c.name == trained.c.name, aliases.c.name == trained.c.name
    )
    if name := connection.scalar(watched.where(aliases.c.version == trained.c.version).limit(1)):
        raise ConflictError(
            f"The model {quoted(name)} is watched, and is compared with this dataset."
        )
    connection.execute(delete(datasets).where(datasets.c.id == dataset_id))
