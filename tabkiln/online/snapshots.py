"""The stored form of a learner: all that it needs to go on exactly as it would have."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from torch import Tensor

from tabkiln.model import stored
from tabkiln.model.network import Architecture
from tabkiln.model.target import Target
from tabkiln.online.memory import Memory
from tabkiln.online.mixer import Mixer
from tabkiln.online.replay import Progress, Replayer
from tabkiln.tables.encoding import Encoder


class _Plain(BaseModel, from_attributes=True):
    """The fields of `Learned` that need no arrays."""

    encoder: Encoder
    target: Target = Field(discriminator="task")
    center: float
    spread: float
    step: int


class _Snapshot(stored.Description):
    model: _Plain
    architecture: Architecture
    progress: Progress


class Unpacked(NamedTuple):
    fields: dict[str, Any]  # of `Learned`
    arrays: dict[str, NDArray[Any]]  # among them, its `own_arrays`
    state: tuple[Memory, Progress, Tensor]  # the rest of a `Replayer`


def dump(learner: Replayer[Any]) -> stored.Stored:
    model = learner.model
    description = _Snapshot(
        model=_Plain.model_validate(model),
        architecture=model.network.architecture,
        progress=learner.progress,
    )
    arrays = stored.network_arrays([model.network]) | {"moments": learner.moments.numpy()}
    arrays |= stored.prefixed("memory", learner.memory) | stored.prefixed("mixer", model.mixer)
    return stored.pack(description, arrays | model.own_arrays())


def unpack(snapshot: stored.Stored) -> Unpacked:
    description, arrays = stored.unpack(snapshot, _Snapshot)
    fields = dict(description.model) | {
        "network": stored.networks_from(arrays, [description.architecture])[0],
        "mixer": Mixer(**stored.under(arrays, "mixer")),
    }
    memory, moments = Memory(**stored.under(arrays, "memory")), torch.from_numpy(arrays["moments"])
    return Unpacked(fields, arrays, (memory, description.progress, moments))


def to_drop(steps: list[int]) -> int:
    """The snapshot that will be missed least, so that the gaps grow with age. Never an end one."""
    triples = zip(steps, steps[1:], steps[2:], strict=False)
    return min(triples, key=lambda t: (t[2] - t[0]) / (steps[-1] - t[1]))[1]
