from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, model_validator

from tabkiln.errors import InvalidInputError
from tabkiln.live.updates import MOST_ROWS, Update
from tabkiln.reading import records
from tabkiln.resources import Receipt
from tabkiln.specs import LateLabel
from tabkiln.storage.replies import Claim

from .. import ndjson, problems
from ..context import Idempotent, Shared
from ..flow import Flow
from .predictions import JsonRow

router = APIRouter(prefix="/v1/models", tags=["online learning"])

PRINTABLE = r"^[ -~]{1,255}$"
_SHAPE = '{"rows": [{column: value}]} or {"labels": [{"id": ..., "label": ...}]}'
_PARSED_AT_ONCE = 20_000  # bytes that take less time to parse than to hand to a thread


class UpdateOptions(BaseModel, extra="forbid"):
    new_classes: bool = Field(False, description="Learn a label that is not yet a class.")
    stream: str | None = Field(None, pattern=PRINTABLE, description="A name of your choosing.")
    offset: int = Field(0, ge=0, lt=2**62, description="The first row's place in that stream.")

    def update(self, claim: Claim | None = None, **content: Any) -> Update:
        if self.stream is None and self.offset:
            raise InvalidInputError("offset is a place in a stream, so it needs `stream` too.")
        if self.stream is not None and content.get("labels"):
            raise InvalidInputError("Labels are told apart by their ids, and take no `stream`.")
        return Update(
            new_classes=self.new_classes,
            stream=self.stream,
            offset=self.offset,
            claim=claim,
            **content,
        )


class UpdateRequest(UpdateOptions):
    rows: list[JsonRow] = Field([], max_length=MOST_ROWS)
    labels: list[LateLabel] = Field([], max_length=MOST_ROWS)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if bool(self.rows) == bool(self.labels):
            raise ValueError("One of the two must have at least one item, and not both")
        return self

    def batch(self, claim: Claim | None) -> Update:
        return self.update(claim, rows=self.rows, labels=self.labels)


_SCHEMA = UpdateRequest.model_json_schema()
_SCHEMA["properties"]["labels"]["items"] = _SCHEMA.pop("$defs")["LateLabel"]
_BODIES = {
    "application/json": {"schema": _SCHEMA},
    ndjson.MEDIA_TYPE: {"schema": {"type": "string"}},
}


@router.post(
    "/{reference}/updates",
    response_model=Receipt,
    openapi_extra={"requestBody": {"content": _BODIES}},
)
async def update_model(
    reference: str,
    request: Request,
    options: Annotated[UpdateOptions, Query()],
    services: Shared,
    change: Idempotent,
) -> Response:
    """Learn labelled rows: a JSON batch, or NDJSON for as long as the client sends it."""
    submit = partial(services.teacher.submit, reference)
    if ndjson.is_ndjson(request.headers):
        flow = Flow(submit, options.update(is_flowing=True), change.key)
        return ndjson.Acknowledgements(flow, await flow.open())

    body = await request.body()

    def read() -> Update:
        asked = problems.validate(UpdateRequest, records.parse(body), _SHAPE)
        from_query = options.model_dump(exclude_defaults=True)
        return asked.model_copy(update=from_query).batch(change.claim(body))

    receipt = await submit(read() if len(body) < _PARSED_AT_ONCE else await run_in_threadpool(read))
    return Response(receipt.model_dump_json(), media_type="application/json")
