"""Chooses whatever the user left unset, from the size and the kind of the data."""

import math
from typing import Any

from tabkiln.errors import InvalidInputError
from tabkiln.model.network import Architecture, Embedding
from tabkiln.model.target import Classes
from tabkiln.specs import Params
from tabkiln.training.examples import Examples
from tabkiln.training.trials import Trial

MOST_WEIGHTS = 25_000_000
MOST_TERMS = 5000
MOST_ONE_HOT = 1000
_MOST_POLYNOMIAL_CELLS = 500_000_000
_MOST_WAVED = 200  # on a wider table, the waves would cost many times the rest of the network

_COMMON: dict[str, Any] = {
    "dropout": 0.0,
    "weight_decay": 0.0,
    "degree": 1,
    "init": "torch",
    "gradient_clip": None,
    "early_stopping": None,
    "frequency": None,
}
_NO_HIDDEN_LAYERS: dict[str, Any] = {"hidden": [], "dropout": 0.0, "frequency": None}
_PERCEPTRON = _NO_HIDDEN_LAYERS | {"optimizer": "sgd", "learning_rate": 1.0, "weight_decay": 0.0}


def settle(params: Params, examples: Examples, number: int, stream: int = 0) -> Trial:
    recipe = _tuned if params.recipe == "tuned" and params.family != "perceptron" else _plain
    settled = _COMMON | recipe(params, examples) | params.model_dump(exclude_none=True)
    settled |= {"mlp": {}, "linear": _NO_HIDDEN_LAYERS, "perceptron": _PERCEPTRON}[params.family]
    usual_scale = {"normal": 0.01, "torch": 3.5 if recipe is _tuned else 1.0}
    settled.setdefault("init_scale", usual_scale.get(settled["init"], 1.0))
    architecture = _architecture(settled, examples)
    return Trial(**settled, number=number, architecture=architecture, stream=stream)


def _plain(params: Params, examples: Examples) -> dict[str, Any]:
    batch_size = params.batch_size or 128
    rate = 0.001 if params.family == "mlp" else 0.01
    return {
        "hidden": [128, 128],
        "activation": "relu",
        "optimizer": "adam",
        "learning_rate": 0.03 if params.optimizer == "sgd" else rate,
        "batch_size": batch_size,
        "epochs": 100 if params.family == "perceptron" else _epochs(examples, batch_size, 1000),
    }


def _tuned(params: Params, examples: Examples) -> dict[str, Any]:
    rows = len(examples)
    batch_size = params.batch_size or (256 if rows < 100_000 else 1024)
    # On small tables, two narrow networks blended beat one wide one and cost less.
    width = 64 if rows < 50_000 else 128
    if examples.encoder.width > _MOST_WAVED and rows >= 10_000:
        width *= 2
    rate = 0.008 if isinstance(examples.target, Classes) else 0.014
    is_usual = params.family == "mlp" and params.optimizer != "sgd"
    return {
        "hidden": [width] * 3,
        "activation": "silu",
        "optimizer": "adamw",
        "learning_rate": rate * math.sqrt(64 / width) if is_usual else 0.03,
        "weight_decay": 0.2 if is_usual and params.optimizer != "adam" else 0.0,
        "batch_size": batch_size,
        "epochs": _epochs(examples, batch_size, 300),
        "frequency": 1.0,
    }


def _epochs(examples: Examples, batch_size: int, least_steps: int) -> int:
    """30, but more for a table too small to give enough steps, and fewer for a huge one."""
    steps_an_epoch = math.ceil(0.8 * len(examples) / batch_size)
    usual = min(30, max(5, round(12_000_000 / len(examples))))
    return max(usual, math.ceil(least_steps / steps_an_epoch))


def _architecture(settled: dict[str, Any], examples: Examples) -> Architecture:
    encoder, embedding = examples.encoder, None
    levels = [len(column.levels) for column in encoder.categories]
    if settled["recipe"] == "tuned" and settled["family"] == "mlp":
        continuous = tuple(i for i, measure in enumerate(encoder.measures) if measure.continuous)
        continuous = continuous if len(continuous) <= _MOST_WAVED else ()
        many = tuple(place for place, count in enumerate(levels) if count > 16)
        embedding = Embedding(
            continuous=continuous, waves=8, wave_features=3, categories=many, vector_size=8
        )
    architecture = Architecture(
        numbers=encoder.width,
        degree=settled["degree"],
        levels=tuple(count if embedding else min(count, MOST_ONE_HOT) for count in levels),
        embedding=embedding,
        hidden=tuple(settled["hidden"]),
        activation=settled["activation"],
        outputs=examples.target.outputs,
    )
    most_terms = min(MOST_TERMS, _MOST_POLYNOMIAL_CELLS // len(examples))
    if architecture.degree > 1 and architecture.terms > most_terms:
        raise InvalidInputError(
            f"Degree {architecture.degree} makes {architecture.terms:,} terms of {encoder.width} "
            f"numbers, and the limit for this table is {most_terms:,}."
        )
    if architecture.size > MOST_WEIGHTS:
        raise InvalidInputError(
            f"The network would have {architecture.size:,} weights; the limit is {MOST_WEIGHTS:,}."
        )
    return architecture
