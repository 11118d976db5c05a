"""What one job slot trains on."""

import os
import socket
from dataclasses import dataclass
from typing import Literal

import joblib
import torch

from tabkiln.errors import ConfigurationError
from tabkiln.model.network import CPU


@dataclass(frozen=True)
class Hardware:
    wanted: Literal["auto", "cpu", "cuda"] = "cpu"
    cores: int | None = None  # all of them

    @property
    def device(self) -> torch.device:
        if self.wanted != "cpu" and torch.cuda.is_available():
            return torch.device("cuda")
        if self.wanted == "cuda":
            raise ConfigurationError("TABKILN_DEVICE is cuda, but the worker's torch sees no GPU.")
        return CPU

    @property
    def lanes(self) -> int:
        """How many stacks to train at once."""
        return 1 if self.device.type == "cuda" else self.cores or _available_cores()

    @property
    def name(self) -> str:
        """Slots with the same name keep the same cores busy, and cannot speed each other up."""
        if self.cores is not None and self.cores < _available_cores():
            return f"{socket.gethostname()} {os.getpid()}"
        affinity = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else "all"
        return f"{socket.gethostname()} {affinity}"


def _available_cores() -> int:
    return int(joblib.cpu_count())  # which knows a container's quota
