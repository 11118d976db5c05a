from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from tabkiln.decisions.report import Choices, Counted
from tabkiln.live.deciding import Asked
from tabkiln.live.rewarding import Given
from tabkiln.specs import MAX_BATCH_ROWS, Actions, Reward

from ..bodies import JsonRow, documented, json_response, read_json
from ..context import Change, services_of
from ..direct import DirectRoute

router = APIRouter(prefix="/v1/policies", tags=["decisions"], route_class=DirectRoute)


class DecisionRequest(BaseModel, extra="forbid"):
    rows: list[JsonRow] = Field(
        [{}], min_length=1, max_length=MAX_BATCH_ROWS, description="A context for each decision."
    )
    actions: Actions | None = Field(None, description="Those that may be chosen, if not all.")


class RewardRequest(BaseModel, extra="forbid"):
    rewards: list[Reward] = Field(min_length=1, max_length=MAX_BATCH_ROWS)


@router.post("/{name}/decisions", response_model=Choices, openapi_extra=documented(DecisionRequest))
async def decide(request: Request, name: str) -> Response:
    """Choose an action for each row. Each is on disk, with its probability, before the reply."""
    body = await request.body()
    asked = await read_json(DecisionRequest, body or b"{}", '{"rows": [{column: value}]}')
    item = Asked(asked.rows, asked.actions, Change.of(request).claim(body))
    return json_response(await services_of(request).decisions.submit(name, item))


@router.post("/{name}/rewards", response_model=Counted, openapi_extra=documented(RewardRequest))
async def reward(request: Request, name: str) -> Response:
    """Learn the rewards of earlier decisions, in any order. Each counts once."""
    body = await request.body()
    given = await read_json(RewardRequest, body, '{"rewards": [{"id": ..., "reward": ...}]}')
    item = Given(given.rewards, Change.of(request).claim(body))
    return json_response(await services_of(request).rewards.submit(name, item))
