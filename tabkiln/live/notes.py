"""A remembered prediction: the row, and what was forecast for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from tabkiln.model.target import Target
from tabkiln.online.forecasts import Forecast
from tabkiln.specs import Label
from tabkiln.tables.table import Floats, Record, RecordTable


class Note(BaseModel, ser_json_inf_nan="constants"):
    row: dict[str, Any]  # whole, because the version that learns it may use other columns
    step: int
    target: Target = Field(discriminator="task")
    values: list[float]
    probabilities: list[list[float]]


def write(rows: Sequence[Record], target: Target, step: int, forecast: Forecast) -> list[bytes]:
    parts = zip(rows, forecast.values.tolist(), forecast.probabilities.tolist(), strict=True)
    notes = (
        Note(row=dict(row), step=step, target=target, values=values, probabilities=probabilities)
        for row, values, probabilities in parts
    )
    return [note.model_dump_json().encode() for note in notes]


def score(notes: Sequence[Note], labels: Sequence[Label]) -> Floats:
    """The tallies of notes that all have the same target."""
    target = notes[0].target
    forecast = Forecast(
        np.array([note.values for note in notes]), np.array([note.probabilities for note in notes])
    )
    return forecast.tallies(target, target.truth(RecordTable([{target.name: x} for x in labels])))
