from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import Connection

from tabkiln.live import versions
from tabkiln.resources import Alias, Page, Version
from tabkiln.specs import NAME_PATTERN, BlankModel, Spec
from tabkiln.storage import aliasing, references, registry
from tabkiln.storage.references import VersionKey

from ..context import Cursor, Idempotent, Limit, Shared

router = APIRouter(prefix="/v1/models", tags=["models"])


class AliasTarget(Spec):
    version: int = Field(ge=1, lt=10**9)
    frozen: bool = Field(False, description="Refuse updates through this alias.")


class Rollback(Spec):
    alias: str = Field(references.PRODUCTION, pattern=NAME_PATTERN)
    frozen: bool | None = Field(None, description="By default, if it leaves an online version.")


@router.post("", status_code=201)
def create_model(spec: BlankModel, response: Response, change: Idempotent) -> Version:
    """A model with no training, which can predict at once and learns from updates."""

    def create(connection: Connection) -> Version:
        key = versions.create(connection, spec)
        return registry.describe(connection, str(key))

    response.headers["Location"] = f"{router.prefix}/{spec.name}"
    return change.commit(spec.model_dump_json(), Version, create)


@router.get("")
def list_models(services: Shared, cursor: str | None = None, limit: Limit = 100) -> Page[Version]:
    """The production version of each model, by name."""
    with services.database.read() as connection:
        return registry.page(connection, cursor, limit)


@router.get("/{reference}")
def get_model(reference: str, services: Shared) -> Version:
    """A reference is `name` (the alias `production`), `name@3`, `name@latest` or `name@alias`."""
    with services.database.read() as connection:
        return registry.describe(connection, reference)


@router.delete("/{reference}", status_code=204)
def delete_model(reference: str, services: Shared) -> None:
    """`name` deletes every version. `name@3` deletes one, unless an alias points at it."""
    with services.database.write() as connection:
        registry.remove(connection, reference)
    services.database.give_back_space()


@router.get("/{name}/versions")
def list_versions(
    name: str, services: Shared, cursor: Cursor = None, limit: Limit = 100
) -> Page[Version]:
    """Newest first."""
    with services.database.read() as connection:
        return registry.version_page(connection, name, cursor, limit)


@router.post("/{name}/rollback")
def roll_back(name: str, change: Idempotent, asked: Rollback = Rollback()) -> Alias:  # noqa: B008
    """Point an alias where it pointed before. Each call goes one further back."""

    def move(connection: Connection) -> Alias:
        head = aliasing.roll_back(connection, name, asked.alias, asked.frozen)
        return Alias(model=name, alias=asked.alias, version=head.key.version, frozen=head.frozen)

    return change.commit(asked.model_dump_json(), Alias, move)


@router.delete("/{name}/aliases/{alias}", status_code=204)
def delete_alias(name: str, alias: str, services: Shared) -> None:
    with services.database.write() as connection:
        aliasing.remove(connection, name, alias)


@router.put("/{name}/aliases/{alias}")
def set_alias(name: str, alias: str, target: AliasTarget, services: Shared) -> Alias:
    """Point an alias at a version. Every later request follows it."""
    with services.database.write() as connection:
        aliasing.point(connection, VersionKey(name, target.version), alias, target.frozen)
    return Alias(model=name, alias=alias, **dict(target))
