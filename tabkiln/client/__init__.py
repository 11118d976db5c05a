"""The Python client: frames and files in, frames and typed reports out."""

from tabkiln.client.client import Client
from tabkiln.client.errors import AccessError, JobError, TabkilnWarning, UnavailableError
from tabkiln.client.models import Model, TrainedModel
from tabkiln.client.policies import Policy
from tabkiln.client.tables import File
from tabkiln.errors import (
    BadRowError,
    BusyError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    TabkilnError,
    TooLargeError,
)

__all__ = [
    "AccessError",
    "BadRowError",
    "BusyError",
    "Client",
    "ConflictError",
    "File",
    "InvalidInputError",
    "JobError",
    "Model",
    "NotFoundError",
    "Policy",
    "TabkilnError",
    "TabkilnWarning",
    "TooLargeError",
    "TrainedModel",
    "UnavailableError",
]
