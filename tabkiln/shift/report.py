"""What a shift job tells its user."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from tabkiln.specs import Label, MetricName
from tabkiln.training.report import LeftOut, Number

Verdict = Literal["none", "covariate", "label", "concept", "mixed", "no_overlap", "too_little_data"]
Scores = Mapping[MetricName, Number]


class Distribution(BaseModel):
    """Shares of the rows: between `edges`, or at `levels` and then at all others."""

    edges: list[float] | list[str] | None = None
    levels: list[str] | None = None
    old: list[float]
    new: list[float]
    old_missing: float
    new_missing: float


class ColumnShift(BaseModel):
    name: str
    distance: float = Field(description="From 0 to 1: Kolmogorov-Smirnov, or total variation.")
    p_value: float = Field(description="Corrected for the number of columns.")
    shifted: bool
    distribution: Distribution


class WeightSummary(BaseModel):
    kind: Literal["covariate", "label"]
    effective_rows: float
    clipped_share: float


class Correction(BaseModel):
    kind: Literal["covariate", "label"]
    retrained: bool
    power: float = Field(description="That the weights were raised to.")
    estimated: Scores = Field(description="For the corrected version, on the new rows.")


class ShiftReport(BaseModel, validate_assignment=True):
    verdict: Verdict
    reason: str
    old_rows: int
    new_rows: int
    columns: list[ColumnShift] = []
    left_out: list[LeftOut] = []
    classes: list[Label] | None = None
    old_class_shares: list[float] | None = None
    class_shares: list[float] | None = None
    class_share_intervals: list[list[float]] | None = None
    weights: WeightSummary | None = None
    estimated: Scores | None = Field(None, description="Without labels, before any correction.")
    estimated_intervals: Mapping[MetricName, Sequence[Number]] | None = None
    validated: Scores | None = Field(None, description="Out of fold, on the old rows.")
    observed: Scores | None = Field(None, description="On the new rows that have labels.")
    correction: Correction | None = None
    warnings: list[str] = []
