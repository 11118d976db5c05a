import json
import re
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from tabkiln.errors import TooLargeError
from tabkiln.live import notes
from tabkiln.live.updates import MOST_ROWS
from tabkiln.model.target import Classes
from tabkiln.online.forecasts import foresee
from tabkiln.online.model import OnlineModel
from tabkiln.specs import Label
from tabkiln.storage import registry, remembered
from tabkiln.tables.files import convert
from tabkiln.tables.table import FrameTable, RecordTable, Table

from .. import problems
from ..context import Change, Idempotent, Services, Shared
from ..uploads import FILE_BODIES, is_multipart, receive_file

router = APIRouter(prefix="/v1/models", tags=["predictions"])

_LOOKS_LIKE_JSON = re.compile(rb'\s*(\[\s*)?\{\s*["}]')


class PredictOptions(BaseModel, extra="forbid"):
    interval: float | None = Field(None, gt=0, lt=1, description="Such as 0.9, for regression.")
    remember: bool = Field(False, description="Give each row an id, for a label that comes later.")


class PredictRequest(PredictOptions):
    rows: list[dict[str, Any]] = Field(min_length=1)


class Predictions(BaseModel):
    model: str
    version: int
    step: int
    predictions: list[Label]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    intervals: list[list[float]] | None = None
    ids: list[str] | None = None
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
    options: Annotated[PredictOptions, Query()],
    services: Shared,
    change: Idempotent,
) -> Response:
    """Predict for raw rows, as JSON or as any file that could be uploaded as a dataset."""

    def answer_json(body: bytes) -> Response:
        asked = problems.parse(PredictRequest, body, '{"rows": [{column: value}]}')
        asked = asked.model_copy(update=options.model_dump(exclude_defaults=True))
        return _respond(answer(services, reference, RecordTable(asked.rows), asked, change))

    def answer_file(path: Path) -> Response:
        conversion = convert(path, services.settings.max_request_bytes)
        table = FrameTable(conversion.table.frame.collect().lazy())
        reply = answer(services, reference, table, options, change)
        reply.warnings = conversion.warnings + reply.warnings
        return _respond(reply)

    if not is_multipart(request) and _is_json(request, body := await request.body()):
        with services.foreground.work():
            return await run_in_threadpool(answer_json, body)
    with services.files.scratch() as folder:
        upload = await receive_file(request, folder)
        with services.foreground.work():
            return await run_in_threadpool(answer_file, upload.path)


def _is_json(request: Request, body: bytes) -> bool:
    # The content counts too, because `curl -d` calls everything a form.
    return "json" in request.headers.get("content-type", "") or bool(_LOOKS_LIKE_JSON.match(body))


def _respond(reply: Predictions) -> Response:
    return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")


def answer(
    services: Services,
    reference: str,
    table: Table,
    options: PredictOptions,
    change: Change,
) -> Predictions:
    with services.database.read() as connection:
        head = registry.resolve(connection, reference)
        model = services.catalog.model(connection, head)
    if options.remember and table.rows > MOST_ROWS:
        raise TooLargeError(f"At most {MOST_ROWS:,} rows can be remembered in one request.")
    if options.remember:
        prediction, forecast = foresee(model, table, options.interval)
    else:
        prediction = model.predict(table, options.interval)
    services.sampler.offer(head.key.name, table, model.encoder)
    reply = Predictions.model_construct(
        model=head.key.name,
        version=head.key.version,
        step=model.step if isinstance(model, OnlineModel) else 0,
        predictions=prediction.values,
        warnings=prediction.warnings,
    )
    if isinstance(model.target, Classes) and prediction.probabilities is not None:
        reply.classes = model.target.labels
        reply.probabilities = prediction.probabilities.tolist()
    if prediction.intervals is not None:
        reply.intervals = prediction.intervals.tolist()
    if not options.remember:
        return reply
    rows = table.as_records()
    written = notes.write(rows, model.target, reply.step, forecast)

    def keep(connection: Connection) -> Predictions:
        seconds = services.settings.remember_days * 86_400
        return reply.model_copy(
            update={"ids": remembered.add(connection, head.key, written, seconds)}
        )

    return change.commit(json.dumps([rows, options.interval]), Predictions, keep)
