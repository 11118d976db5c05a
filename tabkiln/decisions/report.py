"""What users are told of policies. The client shares these, so they import nothing heavy."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from tabkiln.specs import FeatureType, Label


class Totals(BaseModel):
    decisions: int
    rewards: int = Field(description="The decisions that have one, by default or not.")
    mean_reward: float | None

    @classmethod
    def of(cls, decisions: int, rewards: int, total: float, **more: Any) -> Self:
        mean = total / int(rewards) if rewards else None
        return cls(decisions=decisions, rewards=rewards, mean_reward=mean, **more)


class ActionTotals(Totals):
    action: Label


class Stretch(BaseModel):
    """A run of decisions. A reward counts with its decision, however late it came."""

    decisions: int = Field(description="Of the policy, at the end of the run.")
    at: datetime
    mean_reward: float | None
    action_shares: list[float]


class PolicyState(Totals):
    name: str
    actions: list[Label]
    features: dict[str, FeatureType]
    exploration: float
    wait_seconds: float | None
    default_reward: float
    dataset: str | None = Field(description="The log that it started from.")
    step: int = Field(description="The rewards that it has learned, that log's included.")
    created_at: datetime


class PolicyMetrics(Totals):
    policy: str
    step: int
    actions: list[ActionTotals]
    history: list[Stretch]


class Choice(BaseModel):
    id: str
    action: Label
    probability: float = Field(description="That this action had of being chosen.")


class Choices(BaseModel):
    policy: str
    step: int = Field(description="The rewards that it had learned.")
    decisions: list[Choice]
    action_type: str = Field(description="bool, int, float or str: one that suits every action.")
    warnings: list[str]


class Counted(BaseModel):
    policy: str
    step: int = Field(description="The rewards that it has learned.")
    learned: int = 0
    repeated: int = Field(0, description="That it had already.")
    late: int = Field(0, description="That came after the waiting time, so the default stands.")


class Estimate(BaseModel):
    value: float = Field(description="The mean reward of a decision.")
    interval: tuple[float, float] = Field(description="95%.")


class Estimates(BaseModel):
    inverse_propensity: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate


class OffPolicyReport(BaseModel):
    decisions: int = Field(description="That were used.")
    logged: float = Field(description="The mean reward that they really had.")
    effective_rows: float
    estimates: Estimates
    warnings: list[str]
