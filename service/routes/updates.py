from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from tabkiln.errors import InvalidInputError
from tabkiln.live.updates import Update
from tabkiln.resources import Receipt
from tabkiln.specs import MAX_BATCH_ROWS, LateLabel
from tabkiln.storage.replies import Claim

from .. import ndjson
from ..bodies import JsonRow, documented, json_response, read_json
from ..context import Idempotent, Shared
from ..flow import Flow

router = APIRouter(prefix="/v1/models", tags=["online learning"])

PRINTABLE = r"^[ -~]{1,255}$"
_SHAPE = '{"rows": [{column: value}]} or {"labels": [{"id": ..., "label": ...}]}'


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
    rows: list[JsonRow] = Field([], max_length=MAX_BATCH_ROWS)
    labels: list[LateLabel] = Field([], max_length=MAX_BATCH_ROWS)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if bool(self.rows) == bool(self.labels):
            raise ValueError("One of the two must have at least one item, and not both")
        return self

    def batch(self, claim: Claim | None) -> Update:
        return self.update(claim, rows=self.rows, labels=self.labels)


@router.post(
    "/{reference}/updates",
    response_model=Receipt,
    openapi_extra=documented(UpdateRequest, {ndjson.MEDIA_TYPE: {"schema": {"type": "string"}}}),
)
async def update_model(
    reference: str,
    request: Request,
    options: Annotated[UpdateOptions, Query()],
    services: Shared,
    change: Idempotent,
) -> Response:
    """Learn labelled rows: a JSON batch, or NDJSON for as long as the client sends it."""
    submit = partial(services.updates.submit, reference)
    if ndjson.is_ndjson(request.headers):
        flow = Flow(submit, options.update(is_flowing=True), change.key)
        return ndjson.Acknowledgements(flow, await flow.open())

    body = await request.body()
    asked = await read_json(UpdateRequest, body, _SHAPE)
    from_query = options.model_dump(exclude_defaults=True)
    return json_response(
        await submit(asked.model_copy(update=from_query).batch(change.claim(body)))
    )
