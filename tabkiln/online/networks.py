"""The two small networks of an online model: their shape, their first weights, and their growth."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from tabkiln.model.growth import carry_over
from tabkiln.model.network import Architecture, Embedding, Network, Scaling
from tabkiln.tables.encoding import Encoder
from tabkiln.training.trials import Trial

MEMBERS = 2
_LEAST_SLOTS, _MOST_SLOTS = 16, 4096


def architecture(encoder: Encoder, numbers: int, outputs: int) -> Architecture:
    """Room for levels comes in powers of two, so that a network seldom has to grow."""
    counts = [max(len(column.levels), _LEAST_SLOTS) for column in encoder.categories]
    every = tuple(range(len(counts)))
    return Architecture(
        numbers=numbers,
        degree=1,
        levels=tuple(min(1 << (count - 1).bit_length(), _MOST_SLOTS) for count in counts),
        embedding=Embedding(
            continuous=(), waves=0, wave_features=0, categories=every, vector_size=4
        ),
        hidden=(48, 48),
        activation="silu",
        outputs=outputs,
    )


def trial(shape: Architecture, rate: float = 0) -> Trial:
    """Momentum is low because it would carry on towards rows that the stream has left behind."""
    return Trial(
        family="mlp", recipe="tuned", hidden=list(shape.hidden), activation=shape.activation,
        dropout=0, optimizer="adamw", learning_rate=rate, weight_decay=0.02, epochs=1, batch_size=1,
        degree=1, init="he", init_scale=1, gradient_clip=None, early_stopping=None, frequency=None,
        number=0, architecture=shape, beta1=0.5,
    )  # fmt: skip


def untrained(shape: Architecture) -> Network:
    center, gain = torch.zeros(2, MEMBERS, shape.numbers, 1, dtype=torch.float64)
    scaling = Scaling(center, gain, torch.zeros(1, 0, 1), torch.zeros(1), torch.ones(1))
    return Network(shape, _first_weights(shape), scaling)


def grown(network: Network, shape: Architecture) -> Network:
    weights = carry_over(network.weights, network.architecture, shape, _first_weights(shape))
    old, flags = network.scaling, (0, 0, 0, shape.numbers - network.architecture.numbers)
    scaling = replace(old, center=pad(old.center, flags), gain=pad(old.gain, flags, value=1))
    return Network(shape, weights, scaling)


def _first_weights(shape: Architecture) -> Tensor:
    random = torch.Generator().manual_seed(0)
    weights = torch.cat([trial(shape).first_weights(random) for _ in range(MEMBERS)])
    parameters = shape.views(weights)
    for depth in range(len(shape.hidden)):
        parameters[f"dense{depth}.bias"].normal_(0, 0.3, generator=random)
    if "vectors" in parameters:  # levels that differ from the start are told apart sooner
        parameters["vectors"][:, :, 1:].normal_(0, 0.5, generator=random)
    return weights
