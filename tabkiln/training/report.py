"""What a training job tells its user. An undefined number is null."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from tabkiln.specs import Label, MetricName, Task

Number = Annotated[
    float | None, BeforeValidator(lambda x: x if x is not None and math.isfinite(x) else None)
]
TrialStatus = Literal["running", "succeeded", "diverged", "pruned", "stopped"]


class CurvePoint(BaseModel):
    """Means over the folds of cross-entropy, or of the squared error of the standardised target."""

    epoch: int
    train_loss: Number
    validation_loss: Number


class TrialReport(BaseModel):
    number: int
    params: dict[str, Any]
    status: TrialStatus = Field(description="`pruned` by halving, or `stopped` by the time limit.")
    score: Number = Field(description="The mean of the folds' validation scores.")
    std: Number
    folds: list[Number]
    train_score: Number
    curve: list[CurvePoint]
    gradient_norms: list[list[Number]] = Field(
        description="For each dense layer: at the first step, and then at each point of the curve."
    )


class CrossValidated(BaseModel):
    """An estimate of the score on new rows. No fold is scored by a choice that it helped make."""

    mean: Number
    std: Number
    folds: list[Number]
    train_mean: Number


class LeftOut(BaseModel):
    column: str
    reason: str


class Baselines(BaseModel):
    constant: Number
    linear: Number


class Diagnosis(BaseModel):
    fit: Literal["good", "underfit", "overfit"]
    gradients: Literal["healthy", "vanishing", "exploding"]
    advice: list[str]


class Share(BaseModel):
    trial: int
    share: float


class Convergence(BaseModel):
    converged: bool
    epochs: int
    mistakes: int = Field(description="In the last epoch.")


class Report(BaseModel):
    task: Task
    metric: MetricName
    positive_class: Label | None
    rows: int
    params: dict[str, Any] = Field(description="Of the first trial in `blend`.")
    blend: list[Share] = Field(description="The trials that are served, the largest share first.")
    cv: CrossValidated
    baselines: Baselines
    diagnosis: Diagnosis
    threshold: float | None = Field(description="The positive class's probability must pass it.")
    perceptron: Convergence | None
    left_out: list[LeftOut]
    warnings: list[str]


class HeldBack(BaseModel):
    rows: int
    old: dict[MetricName, Number]
    new: dict[MetricName, Number]


class FinetuneReport(BaseModel):
    metric: MetricName
    rows: int = Field(description="That were learned from.")
    params: dict[str, Any]
    held_back: HeldBack
    improved: bool = Field(description="On the held-back rows, by `metric`.")
    warnings: list[str]
