from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from tabkiln.storage.schema import metadata

from .tables import assert_refused


def test_migrations_run_side_by_side_and_build_the_schema(fresh):
    assert "not migrated" in fresh.run("check").stderr
    assert [process.wait() for process in [fresh.start("migrate") for _ in range(3)]] == [0, 0, 0]
    assert fresh.run("check").returncode == 0
    with fresh.database().read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_not_ready(fresh):
    api = fresh.serve("--workers=0")
    with fresh.database().write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert_refused(api.get("/readyz"), 503, "migration")
    assert api.get("/healthz").status_code == 200
    assert "newer tabkiln" in fresh.run("migrate").stderr
