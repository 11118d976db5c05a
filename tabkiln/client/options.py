"""Keyword options, for editors and type checkers. The server checks their values.

Each has the fields of one of the server's specs, and a test holds the two in step.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from tabkiln.specs import (
    ColumnType,
    CrossValidation,
    FeatureType,
    Label,
    MetricName,
    Params,
    Search,
    TargetTransform,
    Task,
)

if TYPE_CHECKING:
    from tabkiln.client.policies import Policy


class FileOptions(TypedDict, total=False):
    encoding: str
    separator: str
    header_row: int
    first_row: int
    sheet: str | int
    decimal: Literal[".", ","]
    missing: Sequence[str]
    day_first: bool


class _Versioning(TypedDict, total=False):
    seed: int
    promote: bool


class TrainOptions(_Versioning, total=False):
    name: str | None
    task: Task | None
    metric: MetricName | None
    target_transform: TargetTransform | None
    ignore: Sequence[str]
    include: Sequence[str]
    types: Mapping[str, ColumnType]
    weight_column: str | None
    class_weights: Literal["balanced"] | Mapping[Any, float] | None
    positive_class: Label | None
    time_limit: float | None
    refit: bool
    cv: CrossValidation | Mapping[str, Any]
    params: Params | Mapping[str, Any]
    search: Search | Mapping[str, Any] | None
    effort: Literal["default", "best"]


class FinetuneOptions(_Versioning, total=False):
    learning_rate: float | None
    epochs: int | None
    new_classes: bool
    time_limit: float | None


class ShiftOptions(_Versioning, total=False):
    correction: Literal["auto", "none", "covariate", "label"]
    method: Literal["em", "confusion", "mlp", "logistic"] | None
    clip: float
    class_shares: Mapping[Any, float] | Sequence[float] | None
    retrain: bool
    ignore: Sequence[str]


class PredictOptions(TypedDict, total=False):
    keep: Sequence[str]
    probabilities: bool
    interval: float | None
    remember: bool


class WatchOptions(TypedDict, total=False):
    rows: int
    every_seconds: float | None


class PolicyOptions(TypedDict, total=False):
    exploration: float
    wait_seconds: float | None
    default_reward: float


class _LogColumns(TypedDict, total=False):
    action_column: str
    reward_column: str
    seed: int


class LogOptions(PolicyOptions, _LogColumns, total=False):
    actions: Sequence[Label] | None
    features: Mapping[str, FeatureType] | None


class OffPolicyOptions(_LogColumns, total=False):
    candidate: "Policy | str | None"
    action: Label | None
    last: int | None
    probability_column: str
