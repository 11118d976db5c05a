"""Brings the database's tables up to date."""

from functools import cache
from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import func, select

from tabkiln.errors import ConfigurationError
from tabkiln.storage.database import Database

_LOCK = 0x7AB_C11  # any number that no other program locks


def upgrade(database: Database) -> None:
    with database.write() as connection:
        if connection.dialect.name == "postgresql":  # on SQLite, `write` is itself the lock
            connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        config = _config()
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise ConfigurationError(f"The database is from a newer tabkiln: {error}") from error


def is_current(database: Database) -> bool:
    with database.read() as connection:
        return MigrationContext.configure(connection).get_current_revision() == _head()


@cache
def _head() -> str | None:
    return ScriptDirectory.from_config(_config()).get_current_head()


def _config() -> Config:
    config = Config()
    folder = str(files("tabkiln.migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    config.set_main_option("path_separator", "os")
    return config
