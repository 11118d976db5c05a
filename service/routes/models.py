from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from tabkiln.live import versions
from tabkiln.specs import BlankModel, Spec
from tabkiln.storage import registry
from tabkiln.storage.pages import Page
from tabkiln.storage.registry import Version, VersionKey

from ..context import Idempotent, Limit, Shared

router = APIRouter(prefix="/v1/models", tags=["models"])


class AliasTarget(Spec):
    version: int = Field(ge=1, lt=10**9)
    frozen: bool = Field(False, description="Refuse updates through this alias.")


class Alias(BaseModel):
    model: str
    alias: str
    version: int
    frozen: bool


@router.post("", status_code=201)
def create_model(spec: BlankModel, response: Response, change: Idempotent) -> Version:
    """A model with no training, which can predict at once and learns from updates."""

    def create(connection: Connection) -> Version:
        key = versions.create(connection, spec)
        return registry.describe(connection, registry.resolve(connection, str(key)))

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
        return registry.describe(connection, registry.resolve(connection, reference))


@router.delete("/{reference}", status_code=204)
def delete_model(reference: str, services: Shared) -> None:
    """`name` deletes every version. `name@3` deletes one, unless an alias points at it."""
    with services.database.write() as connection:
        registry.remove(connection, reference)


@router.put("/{name}/aliases/{alias}")
def set_alias(name: str, alias: str, target: AliasTarget, services: Shared) -> Alias:
    """Point an alias at a version. Every later request follows it."""
    with services.database.write() as connection:
        registry.set_alias(connection, VersionKey(name, target.version), alias, target.frozen)
    return Alias(model=name, alias=alias, **dict(target))
