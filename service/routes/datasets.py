from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from tabkiln.errors import ConflictError
from tabkiln.reading import files
from tabkiln.reading.options import ReadOptions
from tabkiln.reading.source import Source
from tabkiln.resources import Dataset, Page
from tabkiln.storage import datasets
from tabkiln.tables.columns import understood_rows
from tabkiln.tables.table import FrameTable

from ..context import Change, Cursor, Idempotent, Limit, Services, Shared
from ..uploads import FILE_BODIES, Upload, receive_file

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


class UploadOptions(ReadOptions):
    name: str | None = Field(None, min_length=1, max_length=200)
    day_first: bool | None = Field(None, description="Settles dates such as 01/02/2024.")


class Rows(BaseModel):
    rows: list[dict[str, Any]]


@router.post("", status_code=201, openapi_extra={"requestBody": {"content": FILE_BODIES}})
async def upload_dataset(
    request: Request,
    response: Response,
    options: Annotated[UploadOptions, Query()],
    services: Shared,
    change: Idempotent,
) -> Dataset:
    """Store a CSV, Excel, Parquet, Arrow or JSON file, gzipped or not, told by its content."""
    with services.files.scratch() as folder:
        upload = await receive_file(request, folder)
        dataset = await anyio.to_thread.run_sync(
            _store, upload, options, services, change, limiter=services.readers
        )
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return dataset


def _store(upload: Upload, options: UploadOptions, services: Services, change: Change) -> Dataset:
    file = files.read(Source(upload.path), options, services.settings.limits(is_upload=True))
    name = options.name or "".join(filter(str.isprintable, upload.filename or "dataset"))[:200]
    new = datasets.described(file, name, upload.sha256, options.day_first)
    # The file goes first, so that a dataset that is listed always has its cells.
    services.files.keep(new.id, file.table.path)
    try:
        dataset = change.commit(new.sha256, Dataset, lambda db: datasets.add(db, new))
    except ConflictError:  # after any other error, the row may have been committed
        services.files.remove(new.id)
        raise
    if dataset.id != new.id:  # a repeat of an earlier upload
        services.files.remove(new.id)
    return dataset


@router.get("")
def list_datasets(services: Shared, cursor: Cursor = None, limit: Limit = 100) -> Page[Dataset]:
    """Newest first."""
    with services.database.read() as connection:
        return datasets.page(connection, cursor, limit)


@router.get("/{dataset_id}")
def get_dataset(dataset_id: str, services: Shared) -> Dataset:
    with services.database.read() as connection:
        return datasets.get(connection, dataset_id)


@router.get("/{dataset_id}/rows")
def get_rows(
    dataset_id: str,
    services: Shared,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Limit = 100,
) -> Rows:
    """Rows as they were understood: numbers as numbers, missing as null, dates in ISO 8601."""
    dataset = get_dataset(dataset_id, services)
    frame = services.files.open(dataset.id).frame.slice(min(offset, dataset.rows), limit)
    return Rows(rows=understood_rows(FrameTable(frame.collect()), dataset.columns))


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, services: Shared) -> None:
    """Refused while a job needs the dataset. Models trained on it are not affected."""
    with services.database.write() as connection:
        datasets.remove(connection, dataset_id)
    services.files.remove(dataset_id)
