from fastapi import APIRouter, HTTPException

from tabkiln.storage import migrate

from ..context import Shared

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def ready(services: Shared) -> dict[str, str]:
    """The database is reachable and migrated."""
    if not migrate.is_current(services.database):
        raise HTTPException(503, "The database is not at this release's migration.")
    return {"status": "ok"}
