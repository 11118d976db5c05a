"""Datasets, jobs, trials, models, online learning, shift, policies, keys and idempotent replies."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "datasets",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("reading", sa.JSON, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("columns", sa.JSON, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_datasets"),
        sa.UniqueConstraint("id", name="uq_datasets_id"),
    )
    op.create_table(
        "jobs",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("dataset", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("lease_ends", sa.Double),
        sa.Column("open_on", sa.Text),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("serial", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')",
            name="ck_jobs_status",
        ),
        sa.CheckConstraint("(status = 'running') = (lease_ends IS NOT NULL)", name="ck_jobs_lease"),
        sa.Index("ix_jobs_status", "status", "serial"),
    )
    op.create_table(
        "trials",
        sa.Column("job", sa.Text),
        sa.Column("number", sa.Integer),
        sa.Column("report", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("job", "number", name="pk_trials"),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_trials_job", ondelete="CASCADE"),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.Text),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_models"),
    )
    op.create_table(
        "versions",
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("job", sa.Text),
        sa.Column("parent", sa.Integer),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *_stored(nullable=True),
        sa.PrimaryKeyConstraint("name", "version", name="pk_versions"),
        sa.ForeignKeyConstraint(["name"], ["models.name"], name="fk_versions_name"),
        sa.UniqueConstraint("job", name="uq_versions_job"),
    )
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text),
        sa.Column("alias", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("history", sa.JSON, nullable=False),
        sa.Column("frozen", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("name", "alias", name="pk_aliases"),
        sa.ForeignKeyConstraint(
            ["name", "version"], ["versions.name", "versions.version"], name="fk_aliases_name"
        ),
    )
    op.create_table(
        "replies",
        sa.Column("key", sa.Text),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("body", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_replies"),
        sa.Index("ix_replies_created_at", "created_at"),
    )
    op.create_table(
        "keys",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
        sa.PrimaryKeyConstraint("serial", name="pk_keys"),
        sa.UniqueConstraint("id", name="uq_keys_id"),
        sa.UniqueConstraint("hash", name="uq_keys_hash"),
    )
    _create_online_tables()
    _create_shift_tables()
    _create_policy_tables()


def _create_online_tables() -> None:
    _create_for_versions(
        "heads",
        [],
        sa.Column("step", sa.BigInteger, nullable=False),
        sa.Column("snapshot", sa.BigInteger),
        sa.Column("scores", sa.Text, nullable=False),
    )
    _create_for_versions("lessons", ["step"], *_stored())
    _create_for_versions(
        "snapshots", ["step"], sa.Column("created_at", sa.Double, nullable=False), *_stored()
    )
    _create_for_versions(
        "periods",
        ["number"],
        sa.Column("step", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("sums", sa.JSON, nullable=False),
    )
    op.create_table(
        "streams",
        sa.Column("name", sa.Text),
        sa.Column("id", sa.Text),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.BigInteger),
        sa.Column("advanced_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", "id", name="pk_streams"),
    )
    op.create_table(
        "remembered",
        sa.Column("id", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("note", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id", name="pk_remembered"),
        sa.Index("ix_remembered_expires_at", "expires_at"),
    )


def _create_shift_tables() -> None:
    _create_for_versions(
        "validations", [], sa.Column("dataset", sa.Text, nullable=False), *_stored()
    )
    op.create_table(
        "watches",
        sa.Column("name", sa.Text),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("every_seconds", sa.Double),
        sa.Column("due_at", sa.Double),
        sa.Column("has_news", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_watches"),
    )
    op.create_table(
        "samples",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("priority", sa.Double, nullable=False),
        sa.Column("row", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["name"], ["watches.name"], name="fk_samples_name", ondelete="CASCADE"
        ),
        sa.Index("ix_samples_name", "name", "priority"),
    )
    op.create_table(
        "verdicts",
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("reason", sa.JSON, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_verdicts"),
    )


def _create_policy_tables() -> None:
    _create_for_versions(
        "policies",
        [],
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("wait_seconds", sa.Double),
        sa.Column("dataset", sa.Text),
        sa.Column("decisions", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    waiting = sa.text("reward IS NULL")
    _create_for_versions(
        "decisions",
        ["number"],
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("context", sa.LargeBinary, nullable=False),
        sa.Column("action", sa.Integer, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("offered", sa.Integer, nullable=False),
        sa.Column("allowed", sa.JSON),
        sa.Column("reward", sa.Double),
        sa.Column("defaulted", sa.Boolean, nullable=False),
        sa.Index(
            "ix_decisions_waiting",
            "name",
            "version",
            "at",
            sqlite_where=waiting,
            postgresql_where=waiting,
        ),
    )
    _create_for_versions(
        "tallies",
        ["start", "action"],
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("decisions", sa.BigInteger, nullable=False),
        sa.Column("rewards", sa.BigInteger, nullable=False),
        sa.Column("total", sa.Double, nullable=False),
    )


def _create_for_versions(table: str, keys: list[str], *columns: sa.Column[Any] | sa.Index) -> None:
    op.create_table(
        table,
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer),
        *(sa.Column(key, sa.BigInteger) for key in keys),
        *columns,
        sa.PrimaryKeyConstraint("name", "version", *keys, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["name", "version"],
            ["versions.name", "versions.version"],
            name=f"fk_{table}_name",
            ondelete="CASCADE",
        ),
    )


def _stored(nullable: bool = False) -> list[sa.Column[Any]]:
    return [
        sa.Column("checksum", sa.Text, nullable=nullable),
        sa.Column("description", sa.Text, nullable=nullable),
        sa.Column("tensors", sa.LargeBinary, nullable=nullable),
    ]
