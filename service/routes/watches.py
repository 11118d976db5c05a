from fastapi import APIRouter

from tabkiln.resources import Watch
from tabkiln.specs import WatchSpec
from tabkiln.storage import references, watches

from ..admission import require_training_rows
from ..context import Shared

router = APIRouter(prefix="/v1/models", tags=["shift"])


@router.put("/{name}/watch")
def watch_model(name: str, spec: WatchSpec, services: Shared) -> Watch:
    """Keep a sample of the rows that the model serves, for `shift` jobs that name no dataset."""
    with services.database.write() as connection:
        references.lock(connection, name)
        require_training_rows(
            connection, references.resolve(connection, f"{name}@{references.PRODUCTION}")
        )
        watches.put(connection, name, spec)
    return get_watch(name, services)


@router.get("/{name}/watch")
def get_watch(name: str, services: Shared) -> Watch:
    services.sampler.flush()
    with services.database.read() as connection:
        return watches.get(connection, name)


@router.delete("/{name}/watch", status_code=204)
def stop_watching(name: str, services: Shared) -> None:
    """Also deletes the sample."""
    with services.database.write() as connection:
        watches.remove(connection, name)
    services.sampler.flush()
