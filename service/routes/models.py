from fastapi import APIRouter
from pydantic import BaseModel, Field

from tabkiln.specs import Spec
from tabkiln.storage import registry
from tabkiln.storage.pages import Page
from tabkiln.storage.registry import Version, VersionKey

from ..context import Limit, Shared

router = APIRouter(prefix="/v1/models", tags=["models"])


class AliasTarget(Spec):
    version: int = Field(ge=1, lt=10**9)


class Alias(BaseModel):
    model: str
    alias: str
    version: int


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
        registry.set_alias(connection, VersionKey(name, target.version), alias)
    return Alias(model=name, alias=alias, version=target.version)
