"""The tables as they are today. migrations/ builds them, and a test compares the two."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

UNFINISHED = ("queued", "running")
POLICY_MARK = "@"  # begins the name of a policy's version, as a reference cuts its name there
STORED = ("description", "tensors", "checksum")


def _stored(nullable: bool = False) -> list[Column[Any]]:
    kinds = {"checksum": Text, "description": Text, "tensors": LargeBinary}
    return [Column(name, kind, nullable=nullable) for name, kind in kinds.items()]


def _of_a_version(name: str, *columns: Column[Any] | Index) -> Table:
    """A table whose rows go when their version does."""
    return Table(
        name,
        metadata,
        Column("name", Text, primary_key=True),
        Column("version", Integer, primary_key=True),
        *columns,
        ForeignKeyConstraint(
            ["name", "version"], ["versions.name", "versions.version"], ondelete="CASCADE"
        ),
    )


# Times are seconds since 1970. `serial` orders rows for listing, and jobs for claiming.

datasets = Table(
    "datasets",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("reading", JSON, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("columns", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("dataset", Text),
    Column("model", Text),  # the version that the spec's reference led to, as name@3
    Column("spec", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("progress", Double, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("crashes", Integer, nullable=False),
    Column("lease_ends", Double),
    Column("open_on", Text),  # while the job has work to share: the cores that its worker uses
    Column("result", JSON),
    Column("error", JSON),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    CheckConstraint(
        "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="status"
    ),
    CheckConstraint("(status = 'running') = (lease_ends IS NOT NULL)", name="lease"),
    Index("ix_jobs_status", "status", "serial"),
)

trials = Table(
    "trials",
    metadata,
    Column("job", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("report", JSON, nullable=False),
)

# A row here outlives the model's versions, so that a version number is never used again.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("name", Text, ForeignKey("models.name"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("job", Text, unique=True),
    Column("parent", Integer),
    Column("summary", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    *_stored(nullable=True),
)

# What changes with each update, apart from the large row above.
heads = _of_a_version(
    "heads",
    Column("step", BigInteger, nullable=False),
    Column("snapshot", BigInteger),
    Column("scores", Text, nullable=False),
)

validations = _of_a_version("validations", Column("dataset", Text, nullable=False), *_stored())

lessons = _of_a_version("lessons", Column("step", BigInteger, primary_key=True), *_stored())

snapshots = _of_a_version(
    "snapshots",
    Column("step", BigInteger, primary_key=True),
    Column("created_at", Double, nullable=False),
    *_stored(),
)

periods = _of_a_version(
    "periods",
    Column("number", BigInteger, primary_key=True),
    Column("step", BigInteger, nullable=False),
    Column("at", Double, nullable=False),
    Column("sums", JSON, nullable=False),
)

policies = _of_a_version(
    "policies",
    Column("spec", JSON, nullable=False),
    Column("wait_seconds", Double),  # as in the spec, for finding the overdue in one query
    Column("dataset", Text),
    Column("decisions", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
)

_UNREWARDED = text("reward IS NULL")
decisions = _of_a_version(
    "decisions",
    Column("number", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("context", LargeBinary, nullable=False),
    Column("action", Integer, nullable=False),
    Column("probability", Double, nullable=False),
    Column("offered", Integer, nullable=False),
    Column("allowed", JSON(none_as_null=True)),
    Column("reward", Double),
    Column("defaulted", Boolean, nullable=False),
    Index(
        "ix_decisions_waiting",
        "name",
        "version",
        "at",
        sqlite_where=_UNREWARDED,
        postgresql_where=_UNREWARDED,
    ),
)

tallies = _of_a_version(
    "tallies",
    Column("start", BigInteger, primary_key=True),
    Column("action", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
    Column("decisions", BigInteger, nullable=False),
    Column("rewards", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
)

streams = Table(
    "streams",
    metadata,
    Column("name", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("digest", BigInteger),
    Column("advanced_at", Double, nullable=False),
)

remembered = Table(
    "remembered",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("label", Text),
    Column("note", LargeBinary),
    Index("ix_remembered_expires_at", "expires_at"),
)

watches = Table(
    "watches",
    metadata,
    Column("name", Text, primary_key=True),
    Column("rows", Integer, nullable=False),
    Column("every_seconds", Double),
    Column("due_at", Double),
    Column("has_news", Boolean, nullable=False),
)

samples = Table(
    "samples",
    metadata,
    Column("name", Text, ForeignKey("watches.name", ondelete="CASCADE"), nullable=False),
    Column("priority", Double, nullable=False),
    Column("row", LargeBinary, nullable=False),
    Index("ix_samples_name", "name", "priority"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("job", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("reason", JSON, nullable=False),  # which, unlike text, can hold any column's name
    Column("at", Double, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("history", JSON, nullable=False),
    Column("frozen", Boolean, nullable=False),
    ForeignKeyConstraint(["name", "version"], ["versions.name", "versions.version"]),
)

keys = Table(
    "keys",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("hash", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

replies = Table(
    "replies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("body", Text),
    Column("created_at", Double, nullable=False),
    Index("ix_replies_created_at", "created_at"),
)
