"""The stored form of a model: JSON for its description, safetensors for its numbers."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tabkiln.errors import UnreadableModelError
from tabkiln.model.model import Brief, Model
from tabkiln.model.network import Architecture, Network, Scaling
from tabkiln.model.readout import Readout
from tabkiln.model.target import Target
from tabkiln.tables.encoding import Encoder

FORMAT = 1


@dataclass(frozen=True)
class Stored:
    description: str
    tensors: bytes
    checksum: str


class Description(BaseModel):
    format: int = FORMAT


Kind = TypeVar("Kind", bound=Description)


def pack(description: Description, arrays: Mapping[str, NDArray[Any]]) -> Stored:
    text = description.model_dump_json()
    tensors = safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    )
    return Stored(text, tensors, _checksum(text, tensors))


def unpack(stored: Stored, kind: type[Kind]) -> tuple[Kind, dict[str, NDArray[Any]]]:
    # safetensors would load a flipped bit without complaint.
    if _checksum(stored.description, stored.tensors) != stored.checksum:
        raise UnreadableModelError("The stored model does not match its checksum.")
    content = json.loads(stored.description)
    if content["format"] != FORMAT:
        raise UnreadableModelError(
            f"The model is stored in format {content['format']}, which needs a newer tabkiln."
        )
    return kind.model_validate(content), safetensors.numpy.load(stored.tensors)


def network_arrays(networks: Sequence[Network]) -> dict[str, NDArray[Any]]:
    return {
        f"{place}.{name}": tensor.numpy()
        for place, network in enumerate(networks)
        for name, tensor in ({"weights": network.weights} | network.scaling.tensors()).items()
    }


def prefixed(prefix: str, holder: object) -> dict[str, NDArray[Any]]:
    """The arrays that are an object's fields, named so that `under` finds them."""
    return {f"{prefix}.{name}": array for name, array in vars(holder).items()}


def under(arrays: Mapping[str, NDArray[Any]], prefix: str) -> dict[str, NDArray[Any]]:
    names = (name.partition(".") for name in arrays)
    return {rest: arrays[f"{first}.{rest}"] for first, _, rest in names if first == prefix}


def networks_from(
    arrays: Mapping[str, NDArray[Any]], architectures: Sequence[Architecture]
) -> list[Network]:
    networks = []
    for place, architecture in enumerate(architectures):
        tensors = {name: torch.from_numpy(x) for name, x in under(arrays, str(place)).items()}
        networks.append(Network(architecture, tensors.pop("weights"), Scaling(**tensors)))
    return networks


class _Model(Description):
    encoder: Encoder
    target: Target = Field(discriminator="task")
    architectures: list[Architecture]
    readout: Readout
    brief: Brief


def dump(model: Model) -> Stored:
    description = _Model(
        encoder=model.encoder,
        target=model.target,
        architectures=[network.architecture for network in model.networks],
        readout=model.readout,
        brief=model.brief,
    )
    return pack(description, network_arrays(model.networks))


def load(stored: Stored) -> Model:
    description, arrays = unpack(stored, _Model)
    networks = networks_from(arrays, description.architectures)
    return Model(
        description.encoder, description.target, networks, description.readout, description.brief
    )


def _checksum(description: str, tensors: bytes) -> str:
    digest = hashlib.sha256(description.encode())
    digest.update(tensors)
    return digest.hexdigest()
