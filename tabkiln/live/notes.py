"""A remembered prediction: the row, and what was forecast for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from tabkiln.errors import BadRowError, ConflictError, NotFoundError, quoted
from tabkiln.model.target import Target
from tabkiln.online.forecasts import Forecast
from tabkiln.specs import LateLabel, label_text
from tabkiln.storage import remembered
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


@dataclass(frozen=True)
class Answered:
    """A note whose label has come."""

    place: int  # in the update, from 1
    late: LateLabel
    text: str  # the label, in the form that is kept
    version: int  # that predicted
    note: Note


def find(
    connection: Connection, name: str, labels: Sequence[LateLabel], uncommitted: Mapping[str, str]
) -> list[Answered]:
    """For the labels that are new. `uncommitted` has those that have only just come."""
    found = remembered.find(connection, name, [late.id for late in labels])
    given, answered = dict(uncommitted), []
    for place, late in enumerate(labels, start=1):
        if (entry := found.get(late.id)) is None:
            raise NotFoundError(
                f"Row {place}: no remembered prediction of {quoted(name)} has the id "
                f"{quoted(late.id)}. It may have expired."
            )
        text, earlier = repr(label_text(late.label)), given.get(late.id, entry.label)
        if earlier is None and entry.note:
            note = Note.model_validate_json(entry.note)
            answered.append(Answered(place, late, text, entry.version, note))
        elif earlier != text:
            raise ConflictError(f"Row {place}: {quoted(late.id)} already has another label.")
        given[late.id] = text
    return answered


def score(answered: Sequence[Answered]) -> Floats:
    """Each forecast's tallies, by the classes that were known when it was made."""
    tallies = []
    for target, group in groupby(answered, lambda each: each.note.target):
        run = list(group)
        try:
            truth = target.truth(RecordTable([{target.name: each.late.label} for each in run]))
        except BadRowError as error:
            raise BadRowError(run[error.row - 1].place, error.cause) from None
        values, probabilities = zip(
            *((x.note.values, x.note.probabilities) for x in run), strict=True
        )
        tallies.append(Forecast(np.array(values), np.array(probabilities)).tallies(target, truth))
    return np.concatenate(tallies)
