"""For each version: the dataset that it was trained on, and how that was cut into folds."""

from sqlalchemy import Connection, insert, literal, select

from tabkiln.model.stored import Stored
from tabkiln.storage.references import VersionKey
from tabkiln.storage.schema import STORED, validations


def add(connection: Connection, key: VersionKey, dataset: str, validation: Stored) -> None:
    connection.execute(
        insert(validations).values(**key._asdict(), dataset=dataset, **vars(validation))
    )


def inherit(connection: Connection, parent: VersionKey, key: VersionKey) -> None:
    same = ("name", "dataset", *STORED)
    rows = select(literal(key.version), *validations.c[same]).where(parent.of(validations))
    connection.execute(insert(validations).from_select(["version", *same], rows))


def dataset_of(connection: Connection, key: VersionKey) -> str | None:
    """None for a model that started from nothing."""
    dataset: str | None = connection.scalar(
        select(validations.c.dataset).where(key.of(validations))
    )
    return dataset


def fetch(connection: Connection, key: VersionKey) -> tuple[str, Stored]:
    query = select(*validations.c["dataset", *STORED]).where(key.of(validations))
    dataset, *packed = connection.execute(query).one()
    return dataset, Stored(*packed)
