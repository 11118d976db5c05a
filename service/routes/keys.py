from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import Connection

from tabkiln.errors import ConflictError
from tabkiln.resources import Key, NewKey, Page, Scope
from tabkiln.specs import Spec
from tabkiln.storage import keys

from ..context import Cursor, Idempotent, Limit, Services, Shared

router = APIRouter(prefix="/v1/keys", tags=["keys"])


class KeySpec(Spec):
    name: str = Field(pattern=r"^[^\x00-\x1f]{1,200}$", description="Says whose it is.")
    scope: Scope


@router.post("", status_code=201)
def make_key(spec: KeySpec, response: Response, services: Shared, change: Idempotent) -> NewKey:
    """From the first key on, every request needs one."""
    secrets: list[str] = []  # kept out of the stored reply

    def make(connection: Connection) -> Key:
        key, secret = keys.make(connection, spec.name, spec.scope)
        _keep_a_way_in(connection, services)
        secrets.append(secret)
        return key

    made = change.commit(spec.model_dump_json(), Key, make)
    response.headers["Cache-Control"] = "no-store"
    return NewKey(**dict(made), key=next(iter(secrets), None))


@router.get("")
def list_keys(services: Shared, cursor: Cursor = None, limit: Limit = 100) -> Page[Key]:
    with services.database.read() as connection:
        return keys.page(connection, cursor, limit)


@router.delete("/{key_id}", status_code=204)
def revoke_key(key_id: str, services: Shared) -> None:
    """It stops working at once, in every process and on open streams."""
    with services.database.write() as connection:
        keys.revoke(connection, key_id)
        _keep_a_way_in(connection, services)


def _keep_a_way_in(connection: Connection, services: Services) -> None:
    if services.settings.api_key is None and not keys.has_admin(connection):
        raise ConflictError("That would leave no one able to manage keys. Make an admin key first.")
