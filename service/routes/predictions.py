import io
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from tabkiln.live.answers import as_columns, as_frame
from tabkiln.model.target import Classes
from tabkiln.reading import files, records
from tabkiln.reading.options import ReadOptions
from tabkiln.reading.source import Source
from tabkiln.specs import Label
from tabkiln.tables.table import RecordTable
from tabkiln.tables.writing import csv_chunks

from .. import problems
from ..bodies import JSON, JsonRow, documented, json_response
from ..context import Change, Services, services_of
from ..direct import DirectRoute
from ..predictor import Answer, Question
from ..uploads import FILE_BODIES, whole_body

router = APIRouter(prefix="/v1/models", tags=["predictions"], route_class=DirectRoute)

_SHAPE = '{"rows": [{column: value}]}'


class PredictOptions(BaseModel, extra="forbid"):
    interval: float | None = Field(None, gt=0, lt=1, description="Such as 0.9, for regression.")
    remember: bool = Field(False, description="Give each row an id, for a label that comes later.")


class PredictRequest(PredictOptions):
    rows: list[JsonRow] = Field(min_length=1)


class PredictQuery(PredictOptions, ReadOptions):
    pass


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


def _buffered(write: Callable[[pl.DataFrame, io.BytesIO], object], frame: pl.DataFrame) -> bytes:
    write(frame, buffer := io.BytesIO())
    return buffer.getvalue()


_OLDEST = pl.CompatLevel.oldest()  # for any Arrow reader
_WRITERS: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "text/csv": lambda frame: b"".join(csv_chunks(frame)),
    "application/vnd.apache.parquet": partial(_buffered, pl.DataFrame.write_parquet),
    "application/x-parquet": partial(_buffered, pl.DataFrame.write_parquet),
    "application/vnd.apache.arrow.stream": partial(
        _buffered, partial(pl.DataFrame.write_ipc_stream, compat_level=_OLDEST)
    ),
    "application/vnd.apache.arrow.file": partial(
        _buffered, partial(pl.DataFrame.write_ipc, compat_level=_OLDEST)
    ),
}
_NO_QUERY = PredictQuery()
_DOCUMENTED = {
    **documented(PredictRequest, FILE_BODIES),
    "parameters": [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in PredictQuery.model_json_schema()["properties"].items()
    ],
    "responses": {"200": {"content": {kind: {} for kind in _WRITERS}}},
}


@router.post("/{reference}/predict", response_model=Predictions, openapi_extra=_DOCUMENTED)
async def predict(request: Request, reference: str) -> Response:
    """Predict for raw rows, as JSON or as any file that could be uploaded as a dataset.

    `Accept` may ask for the answers as CSV, Parquet or Arrow.
    """
    services, query = services_of(request), _query(request)
    wanted, body = _wanted(request.headers.get("accept", "*/*")), await whole_body(request)
    is_json = is_json_request(request, body)

    def read(names: list[str]) -> Question:
        question = (
            _json_question(services, body)
            if is_json
            else file_question(services, body, query, names)
        )
        question.interval = question.interval or query.interval
        question.remember |= query.remember
        if question.remember:
            question.claim = Change.of(request).claim(body)
        return question

    write = _json_reply if wanted == JSON else partial(_table_reply, wanted)
    return await services.predictor.serve(
        reference, len(body), read, write, is_json and wanted == JSON
    )


def _query(request: Request) -> PredictQuery:
    if not request.scope["query_string"]:
        return _NO_QUERY
    given = {**request.query_params, "missing": request.query_params.getlist("missing")}
    return problems.validate(PredictQuery, given, "a query")


def _wanted(accept: str) -> str:
    """The kind of reply with the highest `q`. JSON, if it names none that there is."""
    best, best_share = JSON, 0.0
    for entry in accept.lower().replace(" ", "").split(","):
        kind, _, share = entry.partition(";q=")
        kind = {"*/*": JSON, "text/*": "text/csv"}.get(kind, kind.partition(";")[0])
        value = float(share) if share.replace(".", "", 1).isdecimal() else 1.0
        if value > best_share and (kind == JSON or kind in _WRITERS):
            best, best_share = kind, value
    return best


def is_json_request(request: Request, body: bytes) -> bool:
    """The content counts too, because `curl -d` calls everything a form."""
    if records.is_a_file_of_rows(body):
        return False
    return JSON in request.headers.get("content-type", "") or bool(
        records.LOOKS_LIKE_JSON.match(body)
    )


def _json_question(services: Services, body: bytes) -> Question:
    content = records.parse(body, services.foreground.give_way)
    asked = problems.validate(PredictRequest, content, _SHAPE)
    return Question(RecordTable(asked.rows), asked.interval, asked.remember)


def file_question(
    services: Services, body: bytes, options: ReadOptions, names: list[str]
) -> Question:
    file = files.read(Source(body), options, services.settings.limits(is_upload=False), names)
    return Question(file.table, warnings=file.warnings)


def as_json(answer: Answer) -> dict[str, Any]:
    """In the shape of `Predictions`."""
    prediction, (name, version) = answer.prediction, answer.key
    reply = {
        "model": name,
        "version": version,
        "step": answer.step,
        "predictions": prediction.values,
    }
    if isinstance(answer.target, Classes) and prediction.probabilities is not None:
        reply |= {
            "classes": answer.target.labels,
            "probabilities": prediction.probabilities.tolist(),
        }
    if prediction.intervals is not None:
        reply["intervals"] = prediction.intervals.tolist()
    if answer.ids is not None:
        reply["ids"] = answer.ids
    return reply | {"warnings": prediction.warnings}


def version_headers(answer: Answer) -> dict[str, str]:
    """For a reply whose body has no room for them."""
    headers = {"Tabkiln-Version": str(answer.key.version), "Tabkiln-Step": str(answer.step)}
    if warnings := answer.prediction.warnings:
        headers["Tabkiln-Warnings"] = json.dumps([text[:300] for text in warnings[:3]]).replace(
            "\x7f", ""
        )
    return headers


def _json_reply(answer: Answer) -> Response:
    return json_response(as_json(answer))


def _table_reply(kind: str, answer: Answer) -> Response:
    ids = [] if answer.ids is None else [pl.Series("id", answer.ids)]
    frame = as_frame(ids, as_columns(answer.target, answer.prediction))
    return Response(_WRITERS[kind](frame), 200, version_headers(answer), kind)
