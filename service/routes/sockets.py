import json
from typing import Any, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field

from tabkiln.reading import records
from tabkiln.resources import Scope
from tabkiln.storage.replies import Claim
from tabkiln.tables.table import RecordTable

from .. import problems
from ..context import Services, Shared
from ..gate import require
from ..predictor import Question
from .predictions import PredictRequest, as_json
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
    await services.predictor.model(reference)  # an error here refuses the handshake
    await socket.accept()
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            text = message.get("bytes") or message.get("text", "").encode()
            await socket.send_text(
                json.dumps(await _reply(services, reference, text, socket.scope["access"]))
            )
    except WebSocketDisconnect:
        pass


async def _reply(services: Services, reference: str, text: bytes, access: Scope) -> dict[str, Any]:
    envelope = None
    try:
        envelope = problems.validate(Envelope, content := records.parse(text), _SHAPE)
        claim = Claim.of(envelope.key, reference, text) if envelope.key else None
        if envelope.type == "update":
            require(access, "write")
            update = problems.validate(_Update, content, _SHAPE).batch(claim)
            reply = (await services.updates.submit(reference, update)).model_dump()
        else:
            asked = problems.validate(_Predict, content, _SHAPE)
            question = Question(RecordTable(asked.rows), asked.interval, asked.remember, claim)
            reply = await services.predictor.serve(
                reference, len(text), lambda _: question, as_json
            )
    except Exception as error:
        return {"type": "error", "id": envelope and envelope.id} | problems.document(error)
    return {"type": envelope.type, "id": envelope.id} | reply
