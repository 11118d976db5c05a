"""The stored form of a model: JSON for its description, safetensors for its numbers."""

import hashlib
import json
from dataclasses import dataclass, fields

import safetensors.torch
from pydantic import BaseModel, Field

from tabkiln.errors import UnreadableModelError
from tabkiln.model.model import Model
from tabkiln.model.network import Architecture, Network, Scaling
from tabkiln.model.readout import Readout
from tabkiln.model.target import Target
from tabkiln.tables.encoding import Encoder

FORMAT = 1


@dataclass(frozen=True)
class StoredModel:
    description: str
    tensors: bytes
    checksum: str


class _Description(BaseModel):
    format: int = FORMAT
    encoder: Encoder
    target: Target = Field(discriminator="task")
    architectures: list[Architecture]
    readout: Readout


def dump(model: Model) -> StoredModel:
    description = _Description(
        encoder=model.encoder,
        target=model.target,
        architectures=[network.architecture for network in model.networks],
        readout=model.readout,
    ).model_dump_json()
    tensors = safetensors.torch.save(
        {
            f"{place}.{name}": tensor
            for place, network in enumerate(model.networks)
            for name, tensor in ({"weights": network.weights} | network.scaling.tensors()).items()
        }
    )
    return StoredModel(description, tensors, _checksum(description, tensors))


def load(stored: StoredModel) -> Model:
    # safetensors would load a flipped bit without complaint.
    if _checksum(stored.description, stored.tensors) != stored.checksum:
        raise UnreadableModelError("The stored model does not match its checksum.")
    content = json.loads(stored.description)
    if content["format"] != FORMAT:
        raise UnreadableModelError(
            f"The model is stored in format {content['format']}, which needs a newer tabkiln."
        )
    description = _Description.model_validate(content)
    tensors = safetensors.torch.load(stored.tensors)
    networks = []
    for place, architecture in enumerate(description.architectures):
        scaling = Scaling(*(tensors[f"{place}.{field.name}"] for field in fields(Scaling)))
        networks.append(Network(architecture, tensors[f"{place}.weights"], scaling))
    return Model(description.encoder, description.target, networks, description.readout)


def _checksum(description: str, tensors: bytes) -> str:
    digest = hashlib.sha256(description.encode())
    digest.update(tensors)
    return digest.hexdigest()
