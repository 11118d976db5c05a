"""JSON in and out, for the routes that are too busy to leave that to FastAPI."""

from typing import Annotated, Any

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, InstanceOf, WithJsonSchema
from pydantic_core import to_json

from tabkiln.reading import records

from . import problems
from .problems import Body

JSON = "application/json"
JsonRow = Annotated[InstanceOf[dict[str, Any]], WithJsonSchema({"type": "object"})]  # not copied

_PARSED_AT_ONCE = 20_000  # bytes that take less time to parse than to hand to a thread


async def read_json(kind: type[Body], body: bytes, shape: str) -> Body:
    def read() -> Body:
        return problems.validate(kind, records.parse(body), shape)

    return read() if len(body) < _PARSED_AT_ONCE else await run_in_threadpool(read)


def json_response(
    content: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, headers, JSON)


def documented(kind: type[BaseModel], others: dict[str, Any] | None = None) -> dict[str, Any]:
    """For `openapi_extra`: the JSON body, and any other kinds of body."""
    schema = kind.model_json_schema()
    for field in schema["properties"].values():
        if reference := field.get("items", {}).get("$ref"):  # which would lead nowhere in OpenAPI
            field["items"] = schema["$defs"][reference.rpartition("/")[2]]
    schema.pop("$defs", None)
    return {"requestBody": {"content": {JSON: {"schema": schema}} | (others or {})}}
