"""The stored form of a learner: all that it needs to go on exactly as it would have."""

import torch
from pydantic import BaseModel, Field

from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.model.network import Architecture
from tabkiln.model.target import Target
from tabkiln.online.learner import Learner, Progress
from tabkiln.online.memory import Memory
from tabkiln.online.mixer import Mixer
from tabkiln.online.model import OnlineModel
from tabkiln.online.neighbours import Neighbours
from tabkiln.tables.encoding import Encoder


class _Plain(BaseModel, from_attributes=True):
    """The model's fields that need no arrays."""

    encoder: Encoder
    target: Target = Field(discriminator="task")
    center: float
    spread: float
    evidence: float
    last_label: float | None
    step: int


class _Snapshot(stored.Description):
    model: _Plain
    architecture: Architecture
    progress: Progress


def dump(learner: Learner) -> stored.Stored:
    model = learner.model
    description = _Snapshot(
        model=_Plain.model_validate(model),
        architecture=model.network.architecture,
        progress=learner.progress,
    )
    arrays = stored.network_arrays([model.network])
    arrays |= {"errors": model.errors, "moments": learner.moments.numpy()}
    parts = {"memory": learner.memory, "mixer": model.mixer, "neighbours": model.neighbours}
    for prefix, part in parts.items():
        arrays |= {f"{prefix}.{name}": array for name, array in vars(part).items()}
    return stored.pack(description, arrays)


def load(snapshot: stored.Stored, parent: Model | None) -> Learner:
    description, arrays = stored.unpack(snapshot, _Snapshot)
    model = OnlineModel(
        **dict(description.model),
        parent=parent,
        network=stored.networks_from(arrays, [description.architecture])[0],
        neighbours=Neighbours(**stored.under(arrays, "neighbours")),
        mixer=Mixer(**stored.under(arrays, "mixer")),
        errors=arrays["errors"],
    )
    memory, moments = Memory(**stored.under(arrays, "memory")), torch.from_numpy(arrays["moments"])
    return Learner(model, memory, moments, description.progress)


def to_drop(steps: list[int]) -> int:
    """The snapshot that will be missed least, so that the gaps grow with age. Never an end one."""
    triples = zip(steps, steps[1:], steps[2:], strict=False)
    return min(triples, key=lambda t: (t[2] - t[0]) / (steps[-1] - t[1]))[1]
