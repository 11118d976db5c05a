"""Adds to FastAPI's schema what it cannot see: keys, idempotency, errors and examples."""

import re
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from . import examples, problems
from .bodies import JSON
from .gate import OPEN_PATHS
from .routes import mlflow

Node = dict[str, Any]

DESCRIPTION = """Start with `POST /v1/datasets`, then `POST /v1/jobs`, then
`POST /v1/models/{reference}/predict`. An error's `detail` names its cause.

`/v1/models/{reference}/stream` is a WebSocket that takes the bodies of `predict` and `updates`,
each with `"type": "predict"` or `"type": "update"`."""

# In the order that a reader needs them, which is not the order that routes are tried in.
_TAGS = (
    *("datasets", "jobs", "models", "predictions", "shift", "online learning", "decisions"),
    *("keys", "health", "other protocols"),
)
# What each status means, and a detail that it may have.
_ERRORS = {
    401: ("The key is missing or wrong.", "Send a valid API key as `Authorization: Bearer KEY`."),
    403: ("The key, Host or Origin is not allowed.", "This needs a key with the scope write."),
    404: ("It does not exist.", "There is no model named 'chrun'."),
    409: ("It conflicts with what is stored.", "This Idempotency-Key was already used."),
    413: ("The body is past a limit.", "The body is over the limit of 134,217,728 bytes."),
    422: ("The request is wrong.", "Row 2, column 'tenure': 'abc' is not a number."),
    429: ("The server is busy: see Retry-After.", "The queue is at its limit of 1,000 jobs."),
    503: ("Try again later: see Retry-After.", "The database or the store is unavailable."),
}
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key has no second effect, and gets the first reply.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}


def install(app: FastAPI) -> None:
    """The schema is built when it is first asked for, and FastAPI then keeps it."""
    build = app.openapi

    def complete() -> Node:
        if app.openapi_schema is None:
            app.openapi_schema = _completed(build())
        return app.openapi_schema

    app.openapi = complete  # type: ignore[method-assign]


def _completed(schema: Node) -> Node:
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["tags"] = [{"name": name} for name in _TAGS]
    schema["security"] = [{"key": []}, {}]
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            _add_parameters(path, method, operation)
            _add_examples(operation)
            _add_errors(path, method, operation)
    return schema


def _add_parameters(path: str, method: str, operation: Node) -> None:
    parameters = operation.setdefault("parameters", [])
    known = examples.PARAMETERS | ({"name": "offers"} if "/policies" in path else {})
    for parameter in parameters:
        if parameter["in"] == "path":
            parameter["example"] = known[parameter["name"]]
    if method == "post" and "other protocols" not in operation["tags"]:
        parameters.append(_IDEMPOTENCY)
    if path in OPEN_PATHS:
        operation["security"] = []


def _add_examples(operation: Node) -> None:
    name = operation["operationId"]
    for kind, body in operation.get("requestBody", {}).get("content", {}).items():
        if name == "submit_job":
            body["examples"] = {spec["kind"]: {"value": spec} for spec in examples.JOBS}
        elif kind == JSON or kind in examples.OTHER_REQUESTS:
            body["example"] = examples.OTHER_REQUESTS.get(kind) or examples.REQUESTS[name]
    success = next(iter(operation["responses"].values()))
    for kind, body in success.get("content", {}).items():
        if kind == JSON:
            body["example"] = _reply(body["schema"].get("$ref", name).rpartition("/")[2])
        elif kind in examples.OTHER_REPLIES:
            body["example"] = examples.OTHER_REPLIES[kind]


def _reply(name: str) -> Any:
    if page := re.fullmatch(r"Page_(\w+)_", name):
        return {"items": [examples.REPLIES[page[1]]], "next": None}
    return examples.REPLIES[name]


def _add_errors(path: str, method: str, operation: Node) -> None:
    """The route's `4XX` has their shape. The gate's refusals are problem documents everywhere."""
    responses = operation["responses"]
    own, gated = responses["4XX"]["content"].popitem()[1]["schema"], path not in OPEN_PATHS
    is_foreign = "other protocols" in operation["tags"]
    applies = {
        401: gated,
        403: gated,
        404: "{" in path,
        409: (method != "get" and not is_foreign) or path.endswith("/output"),
        413: "requestBody" in operation,
        422: "requestBody" in operation or any(x["in"] == "query" for x in operation["parameters"]),
        429: path.endswith(("/events", "/updates")) or (method == "post" and path.count("/") == 2),
        503: not path.endswith(("/healthz", "/live")),
    }
    problem = {"$ref": "#/components/schemas/Problem"}
    responses["4XX"]["content"][JSON if is_foreign else problems.MEDIA_TYPE] = {"schema": own}
    for status in (status for status in _ERRORS if applies[status]):
        meaning, detail = _ERRORS[status]
        error = HTTPException(status, detail)
        content = {problems.MEDIA_TYPE: {"schema": problem, "example": problems.document(error)}}
        if is_foreign and status not in (401, 403):
            status, detail = problems.briefly(error)
            told = {"error": detail} if path.startswith("/v2") else mlflow.error(status, detail)
            content = {JSON: {"schema": own, "example": told}}
        responses[str(status)] = {"description": meaning, "content": content}
