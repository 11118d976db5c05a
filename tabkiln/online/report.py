"""What a user is told of a stream's running metrics."""

from datetime import datetime

from pydantic import BaseModel, Field

Metrics = dict[str, float | None]


class Scores(BaseModel):
    rows: int = Field(description="That were scored.")
    metrics: Metrics
    baselines: dict[str, Metrics] = Field(description="The frozen `parent` and the `last_label`.")
    alarms: int = Field(description="Of drift.")


class Point(Scores):
    """The scores of one stretch of the stream, with the step and the time at its end."""

    step: int
    at: datetime
