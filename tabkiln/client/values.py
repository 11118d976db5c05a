"""Python's, numpy's and pandas' values as JSON."""

import json
import sys
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from uuid import UUID

import numpy as np
from pydantic import BaseModel

from tabkiln.errors import InvalidInputError


def plain(value: object) -> object:
    """What JSON can hold of one cell, with None for every way of saying "missing"."""
    if isinstance(value, np.datetime64 | np.timedelta64):  # whose item, in ns, is an integer
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    is_nan = isinstance(value, float | Decimal | date) and value != value  # NaT is a date
    if is_nan or value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Enum):
        return plain(value.value)
    return str(value) if isinstance(value, Decimal | UUID | PurePath) else value


def _encodable(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__iter__") and not isinstance(value, bytes):  # an array, a set, an index
        return list(value)
    if (simpler := plain(value)) is value:
        raise InvalidInputError(f"A value of the type {type(value).__name__} cannot be sent.")
    return simpler


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_encodable)


def as_json(content: object) -> bytes:
    """NaN is written as it is: in a row, the server takes it for a missing value."""
    return _ENCODER.encode(content).encode()
