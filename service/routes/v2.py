"""The Open Inference Protocol (KServe V2), over HTTP."""

from collections.abc import Callable, Coroutine
from importlib.metadata import version as installed
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from tabkiln.reading import records
from tabkiln.storage import registry

from .. import problems, tensors
from ..bodies import json_response
from ..context import services_of
from ..direct import DirectRoute
from ..predictor import Answer, Question
from . import health

_SHAPE = '{"inputs": [{"name", "shape", "datatype", "data"}]}'
_DATATYPES = {"number": "FP64", "boolean": "BOOL"}


class V2Error(BaseModel):
    error: str


class _Route(DirectRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        endpoint = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await endpoint(request)
            except Exception as error:
                status, detail = problems.briefly(error)
                return json_response({"error": detail}, status, problems.retry(status))

        return handle


router = APIRouter(
    prefix="/v2",
    tags=["other protocols"],
    route_class=_Route,
    responses={"4XX": {"model": V2Error}},
)


class _Named(BaseModel):
    name: str


class _Inference(BaseModel):
    id: str | None = None
    inputs: list[tensors.Tensor] = Field(min_length=1)
    outputs: list[_Named] | None = None


_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


@router.post("/models/{name}/infer", openapi_extra=_BODY)
async def infer(request: Request, name: str) -> Response:
    """Takes one tensor for each column, or one shaped [rows, columns]."""
    services, body = services_of(request), await request.body()
    length = request.headers.get("inference-header-content-length", "")
    end = int(length) if length.isdecimal() and len(length) < 12 else len(body)
    asked: _Inference

    def read(names: list[str]) -> Question:
        nonlocal asked
        asked = problems.validate(_Inference, records.parse(body[:end]), _SHAPE)
        return Question(tensors.as_table(asked.inputs, tensors.Binary(body[end:]), names))

    def write(answer: Answer) -> Response:
        wanted = [output.name for output in asked.outputs or ()]
        reply: dict[str, Any] = {
            "model_name": answer.key.name,
            "model_version": str(answer.key.version),
        }
        reply["outputs"] = tensors.as_outputs(answer.target, answer.prediction, wanted)
        if asked.id is not None:
            reply["id"] = asked.id
        if answer.prediction.warnings:
            reply["parameters"] = {"warnings": " ".join(answer.prediction.warnings)}
        return json_response(reply)

    return await services.predictor.serve(name, len(body), read, write)


@router.post("/models/{name}/versions/{version}/infer", openapi_extra=_BODY)
async def infer_with_version(request: Request, name: str, version: str) -> Response:
    return await infer(request, f"{name}@{version}")


@router.get("/models/{name}")
async def describe_model(request: Request, name: str) -> Response:
    services = services_of(request)
    head, model = await services.predictor.model(name)

    def numbers() -> list[int]:
        with services.database.read() as connection:
            return registry.describe(connection, str(head.key)).versions

    inputs = [
        {"name": column.name, "datatype": _DATATYPES.get(column.type, "BYTES"), "shape": [-1]}
        for column in model.encoder.inputs
    ]
    outputs = [*tensors.described_outputs(model.target, -1).values()]
    versions = [*map(str, await run_in_threadpool(numbers))]
    described = {"name": head.key.name, "versions": versions, "platform": "tabkiln"}
    return json_response(described | {"inputs": inputs, "outputs": outputs})


@router.get("/models/{name}/versions/{version}")
async def describe_version(request: Request, name: str, version: str) -> Response:
    return await describe_model(request, f"{name}@{version}")


@router.get("/models/{name}/ready")
async def model_is_ready(request: Request, name: str) -> Response:
    head, _ = await services_of(request).predictor.model(name)
    return json_response({"name": head.key.name, "ready": True})


@router.get("/models/{name}/versions/{version}/ready")
async def version_is_ready(request: Request, name: str, version: str) -> Response:
    return await model_is_ready(request, f"{name}@{version}")


@router.get("")
async def describe_server(request: Request) -> Response:
    return json_response({"name": "tabkiln", "version": installed("tabkiln"), "extensions": []})


@router.get("/health/live")
async def is_live(request: Request) -> Response:
    return json_response({"live": True})


@router.get("/health/ready")
async def is_ready(request: Request) -> Response:
    await run_in_threadpool(health.ready, services_of(request))
    return json_response({"ready": True})
