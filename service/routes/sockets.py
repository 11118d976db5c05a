import json
from typing import Any, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from tabkiln.storage import registry
from tabkiln.storage.replies import Claim
from tabkiln.tables.table import RecordTable

from .. import problems
from ..context import Change, Services, Shared
from .predictions import PredictRequest, answer
from .updates import PRINTABLE, UpdateRequest

router = APIRouter(prefix="/v1/models")

_SHAPE = '{"type": "predict" or "update", ...}, with the fields of that route\'s body'


class Envelope(BaseModel):
    type: Literal["predict", "update"]
    id: int | str | None = None  # given back in the reply
    key: str | None = Field(None, pattern=PRINTABLE)  # for idempotency


class _Predict(Envelope, PredictRequest, extra="forbid"):
    pass


class _Update(Envelope, UpdateRequest, extra="forbid"):
    pass


@router.websocket("/{reference}/stream")
async def converse(reference: str, socket: WebSocket, services: Shared) -> None:
    """Each message is answered in turn, and a refused one leaves the connection open."""

    def look() -> None:
        with services.database.read() as connection:
            registry.resolve(connection, reference)

    await run_in_threadpool(look)  # an error here refuses the handshake
    await socket.accept()
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            text = message.get("bytes") or message.get("text", "").encode()
            await socket.send_text(json.dumps(await _reply(services, reference, text)))
    except WebSocketDisconnect:
        pass


async def _reply(services: Services, reference: str, text: bytes) -> dict[str, Any]:
    envelope = None
    try:
        envelope = problems.parse(Envelope, text, _SHAPE)
        if envelope.type == "update":
            claim = Claim.of(envelope.key, reference, text) if envelope.key else None
            update = problems.parse(_Update, text, _SHAPE).batch(claim)
            reply = (await services.teacher.submit(reference, update)).model_dump()
        else:
            asked = problems.parse(_Predict, text, _SHAPE)
            change = Change(services.database, envelope.key, reference)
            with services.foreground.work():
                table = RecordTable(asked.rows)
                predictions = await run_in_threadpool(
                    answer, services, reference, table, asked, change
                )
            reply = predictions.model_dump(exclude_none=True)
    except Exception as error:
        return {"type": "error", "id": envelope and envelope.id} | problems.document(error)
    return {"type": envelope.type, "id": envelope.id} | reply
