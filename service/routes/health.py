from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse

from tabkiln.storage import migrate

from ..context import Shared
from ..metrics import MEDIA_TYPE, exposition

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


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(services: Shared) -> Response:
    """For Prometheus: the requests of all this server's processes, the jobs and the models."""
    return Response(exposition(services.database), media_type=MEDIA_TYPE)
