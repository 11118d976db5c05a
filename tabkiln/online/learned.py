"""What an online model and a policy have in common: an encoder, and two small networks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabkiln.model.network import Network
from tabkiln.model.target import Target
from tabkiln.online.mixer import Mixer
from tabkiln.tables.encoding import Encoded, Encoder
from tabkiln.tables.table import Floats, Table


@dataclass(frozen=True)
class Rows:
    """Encoded rows."""

    numbers: Floats
    codes: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Rows":
        return Rows(self.numbers[rows], self.codes[rows])

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            *(np.concatenate([vars(x)[name] for x in parts]) for name in ("numbers", "codes"))
        )


@dataclass(kw_only=True)
class Learned(ABC):
    """Learning changes the network's weights in place, and only ever replaces the other fields."""

    encoder: Encoder
    target: Target
    network: Network
    mixer: Mixer
    center: float = 0.0  # of the values that the networks learn
    spread: float = 1.0
    step: int = 0

    @abstractmethod
    def add_outputs(self, count: int) -> None:
        """Make room for more classes or actions, everywhere but in the network."""

    @abstractmethod
    def own_arrays(self) -> dict[str, NDArray[Any]]:
        """The fields that a subclass adds, for a snapshot."""

    def frozen(self) -> Self:
        return replace(self, network=self.network.clone())

    def encode(self, table: Table) -> Encoded:
        """In float64, since no rows need have been seen to say where a column's values lie."""
        return self.encoder.encode(table, np.float64)

    def rows(self, encoded: Encoded) -> Rows:
        return Rows(encoded.numbers.astype(float, copy=False), encoded.codes)

    def features(self, rows: Rows) -> Tensor:
        """Each network's last hidden layer, (members, units, rows)."""
        slots = torch.from_numpy(self.slots(rows.codes)[None])
        return self.network.features(torch.from_numpy(rows.numbers[None]), slots)

    def slots(self, codes: NDArray[np.int32]) -> NDArray[np.int32]:
        """Levels share vectors where a column has more of them than the network has room for."""
        return np.fmod(codes, np.array(self.network.architecture.levels, np.int32))
