"""What lets a later job predict each training row with networks that never saw it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.model.network import Network
from tabkiln.tables.table import Floats

NO_HOME = -1


@dataclass(frozen=True)
class Validation:
    homes: NDArray[np.int8]  # for each row of the dataset: the fold that held it out, or NO_HOME
    networks: list[Network] | None = None  # of the folds, if the model serves others

    def folds_of(self, model: Model) -> Model:
        return replace(model, networks=self.networks or model.networks)

    def dump(self) -> stored.Stored:
        arrays = {"homes": self.homes} | stored.network_arrays(self.networks or [])
        return stored.pack(stored.Description(), arrays)

    @classmethod
    def load(cls, packed: stored.Stored, model: Model) -> "Validation":
        arrays = stored.unpack(packed, stored.Description)[1]
        shapes = [network.architecture for network in model.networks]
        return cls(arrays.pop("homes"), stored.networks_from(arrays, shapes) if arrays else None)


def fold(model: Model, number: int) -> Model:
    """The model with one fold's networks alone."""
    return replace(model, networks=[network.member(number) for network in model.networks])


def out_of_fold(
    model: Model, numbers: NDArray[np.float32], codes: NDArray[np.int32], homes: NDArray[np.int64]
) -> Floats:
    """Each row's answer from its home's networks, in the form of `Model.blend`."""
    rows = [np.flatnonzero(homes == number) for number in np.unique(homes)]
    answers = [fold(model, homes[each[0]]).blend(numbers[each], codes[each]) for each in rows]
    return np.concatenate(answers)[np.argsort(np.concatenate(rows))]
