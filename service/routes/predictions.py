import re
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from tabkiln.errors import InvalidInputError
from tabkiln.model.target import Classes
from tabkiln.specs import Label
from tabkiln.storage import registry
from tabkiln.tables.files import convert
from tabkiln.tables.table import FrameTable, RecordTable, Table

from ..context import Services, Shared
from ..uploads import FILE_BODIES, is_multipart, receive_file

router = APIRouter(prefix="/v1/models", tags=["predictions"])

_LOOKS_LIKE_JSON = re.compile(rb'\s*(\[\s*)?\{\s*["}]')


class PredictRequest(BaseModel, extra="forbid"):
    rows: list[dict[str, Any]] = Field(min_length=1)
    interval: float | None = Field(None, gt=0, lt=1, description="Such as 0.9, for regression.")


class Predictions(BaseModel):
    model: str
    version: int
    step: int = 0
    predictions: list[Label]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    intervals: list[list[float]] | None = None
    warnings: list[str]


_BODIES = {"application/json": {"schema": PredictRequest.model_json_schema()}} | FILE_BODIES


@router.post(
    "/{reference}/predict",
    response_model=Predictions,
    openapi_extra={"requestBody": {"content": _BODIES}},
)
async def predict(
    reference: str,
    request: Request,
    services: Shared,
    interval: Annotated[float | None, Query(gt=0, lt=1, description="For a file body.")] = None,
) -> Response:
    """Predict for raw rows, as JSON or as any file that could be uploaded as a dataset."""

    def answer_json(body: bytes) -> Response:
        asked = _parse(body)
        return _answer(services, reference, RecordTable(asked.rows), asked.interval or interval, [])

    def answer_file(path: Path) -> Response:
        conversion = convert(path, services.settings.max_request_bytes)
        table = FrameTable(conversion.table.frame.collect().lazy())
        return _answer(services, reference, table, interval, conversion.warnings)

    if not is_multipart(request) and _is_json(request, body := await request.body()):
        return await run_in_threadpool(answer_json, body)
    with services.files.scratch() as folder:
        upload = await receive_file(request, folder)
        return await run_in_threadpool(answer_file, upload.path)


def _is_json(request: Request, body: bytes) -> bool:
    # The content counts too, because `curl -d` calls everything a form.
    return "json" in request.headers.get("content-type", "") or bool(_LOOKS_LIKE_JSON.match(body))


def _parse(body: bytes) -> PredictRequest:
    try:
        return PredictRequest.model_validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        if not faults[0]["loc"]:
            cause = faults[0]["msg"]
            raise InvalidInputError(f'Send {{"rows": [{{column: value}}]}}. {cause}.') from None
        raise RequestValidationError([f | {"loc": ("body", *f["loc"])} for f in faults]) from None


def _answer(
    services: Services, reference: str, table: Table, interval: float | None, warnings: list[str]
) -> Response:
    with services.database.read() as connection:
        key = registry.resolve(connection, reference)
    model = services.model(key)
    prediction = model.predict(table, interval)
    reply = Predictions.model_construct(
        model=key.name,
        version=key.version,
        predictions=prediction.values,
        warnings=warnings + prediction.warnings,
    )
    if isinstance(model.target, Classes) and prediction.probabilities is not None:
        reply.classes = model.target.labels
        reply.probabilities = prediction.probabilities.tolist()
    if prediction.intervals is not None:
        reply.intervals = prediction.intervals.tolist()
    return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
