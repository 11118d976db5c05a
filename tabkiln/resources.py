"""What the API answers with. The client shares these, so they import nothing heavy."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from tabkiln.online.report import Metrics, Point, Scores
from tabkiln.reading.options import Reading
from tabkiln.shift.report import Verdict
from tabkiln.specs import ColumnType, Label, MetricName, Task, WatchSpec
from tabkiln.tables.columns import Column
from tabkiln.training.report import Number

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None


class NewDataset(BaseModel):
    id: str
    name: str
    reading: Reading
    sha256: str
    rows: int
    columns: list[Column]
    warnings: list[str]

    @property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}


class Dataset(NewDataset):
    created_at: datetime


Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Failure(BaseModel):
    code: str
    detail: str


class Job(BaseModel):
    id: str
    kind: str
    status: Status
    progress: float
    attempt: int
    spec: dict[str, Any]
    result: dict[str, Any] | None
    error: Failure | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.finished_at is not None


class Watch(WatchSpec):
    model: str
    sampled_rows: int


class Checked(BaseModel, from_attributes=True):
    verdict: Verdict
    reason: str
    version: int
    job: str
    at: datetime


class InputColumn(BaseModel):
    name: str
    type: ColumnType


class Summary(BaseModel, extra="allow"):
    """What a version is and where it came from. One that a job made has the job's report too."""

    kind: Literal["train", "finetune", "shift", "online"]
    parent: int | None = Field(None, description="The version that this one went on from.")
    task: Task
    target: str
    classes: list[Label] | None
    inputs: list[InputColumn]


class Version(Summary):
    name: str
    version: int
    step: int = Field(description="The rows that it has learned online.")
    job: str | None
    checksum: str | None = Field(description="Of the trained model, or of an online one's parent.")
    created_at: datetime
    versions: list[int]
    aliases: dict[str, int]
    frozen: list[str] = Field(description="The aliases that refuse updates.")
    lineage: list[int] = Field(description="Its parent, and that one's, while they still exist.")
    shift: Checked | None = Field(description="The latest shift job's verdict on this model.")


class Alias(BaseModel):
    model: str
    alias: str
    version: int
    frozen: bool


class Receipt(BaseModel):
    model: str
    version: int
    step: int
    learned: int = Field(description="The rows of this update that had not been learned before.")
    loss: float | None = Field(description="Their mean log-loss or squared error, as predicted.")
    metrics: Metrics = Field(description="Running metrics of the version that predicted them.")
    drift: bool = Field(description="Whether these rows set off the alarm.")
    offset: int | None = Field(description="The rows of the named stream that are committed.")

    def after(self, earlier: "Receipt") -> "Receipt":
        """One receipt that stands for both."""
        learned = earlier.learned + self.learned
        losses = sum((each.loss or 0) * each.learned for each in (earlier, self))
        joined = {"learned": learned, "loss": losses / learned if learned else None}
        return self.model_copy(update=joined | {"drift": earlier.drift or self.drift})


class RunningScores(Scores):
    model: str
    version: int
    step: int
    history: list[Point]


class Snapshot(BaseModel, from_attributes=True):
    step: int
    created_at: datetime


class Importance(BaseModel):
    name: str
    importance: Number = Field(description="How much worse `metric` gets with the column shuffled.")
    std: Number


class CalibrationPoint(BaseModel):
    """A stated probability, or an interval's level, and how often it came true."""

    expected: float
    observed: float
    rows: int


class Residuals(BaseModel):
    """Of the actual less the predicted."""

    mean: Number
    std: Number
    quantiles: dict[str, Number]
    predicted: list[Number] = Field(description="A sample, to plot against `actual`.")
    actual: list[Number]


class Evaluation(BaseModel):
    rows: int
    metric: MetricName
    metrics: dict[MetricName, Number]
    classes: list[Label] | None = None
    confusion_matrix: list[list[int]] | None = Field(None, description="[actual][predicted]")
    residuals: Residuals | None = None
    calibration: list[CalibrationPoint]
    importance: list[Importance]
    warnings: list[str]


Scope = Literal["predict", "write", "admin"]


class Key(BaseModel):
    id: str
    name: str
    scope: Scope
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    key: str | None = Field(None, description="Shown once, and not to a repeat of the request.")
