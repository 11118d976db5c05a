"""MLflow's scoring format."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError
from tabkiln.reading import records
from tabkiln.reading.options import ReadOptions
from tabkiln.tables.table import RecordTable

from .. import problems
from ..bodies import json_response
from ..context import services_of
from ..direct import DirectRoute
from ..predictor import Answer, Question
from .predictions import file_question, version_headers

router = APIRouter(prefix="/v1/models", tags=["other protocols"], route_class=DirectRoute)

_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_SHAPE = f"exactly one of {', '.join(_FORMS)}"
_CODES = {400: "BAD_REQUEST", 404: "RESOURCE_DOES_NOT_EXIST", 503: "TEMPORARILY_UNAVAILABLE"}


class _Split(BaseModel):
    columns: list[str | int] | None = None
    data: list[Any]


class MlflowError(BaseModel):
    error_code: str
    message: str


@router.post(
    "/{reference}/invocations",
    responses={"4XX": {"model": MlflowError}},
    openapi_extra={
        "requestBody": {
            "content": {"application/json": {"schema": {"type": "object"}}, "text/csv": {}}
        }
    },
)
async def invoke(request: Request, reference: str) -> Response:
    """CSV, or JSON with `dataframe_split`, `dataframe_records`, `instances` or `inputs`."""
    services, is_json = services_of(request), "csv" not in request.headers.get("content-type", "")

    def read(names: list[str]) -> Question:
        if not is_json:
            return file_question(services, body, ReadOptions(), names)
        return Question(_table(records.parse(body, services.foreground.give_way), names))

    try:
        body = await request.body()
        return await services.predictor.serve(reference, len(body), read, _reply, is_json)
    except Exception as fault:
        status, detail = problems.briefly(fault)
        return json_response(error(status, detail), status, problems.retry(status))


def error(status: int, detail: str) -> dict[str, str]:
    code = _CODES.get(status, "INTERNAL_ERROR" if status >= 500 else "BAD_REQUEST")
    return {"error_code": code, "message": detail}


def _table(content: Any, names: list[str]) -> RecordTable:
    forms = [form for form in _FORMS if form in content] if isinstance(content, dict) else []
    if len(forms) != 1:
        raise InvalidInputError(f"Send an object with {_SHAPE}.")
    given = content[forms[0]]
    if forms[0] == "dataframe_split":
        split = problems.validate(
            _Split, given, 'dataframe_split as {"columns": [...], "data": [[...]]}'
        )
        columns = [str(name) for name in split.columns or ()]
        is_numbered = columns == [str(place) for place in range(len(columns))]  # as from an array
        return RecordTable.from_rows(
            names if is_numbered and columns[:1] != names[:1] else columns, split.data
        )
    if isinstance(given, dict) and forms[0] != "dataframe_records":
        return RecordTable.from_columns(
            {n: x if isinstance(x, list) else [x] for n, x in given.items()}
        )
    if not isinstance(given, list) or not given:
        raise InvalidInputError(f"{forms[0]} must be a list of at least one row.")
    if all(isinstance(row, dict) for row in given):
        return RecordTable(given)
    return RecordTable.from_rows(names, given)


def _reply(answer: Answer) -> Response:
    return json_response({"predictions": answer.prediction.values}, headers=version_headers(answer))
