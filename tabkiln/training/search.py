"""The candidates of a search."""

import itertools
import math
from typing import Any

import numpy as np

from tabkiln.specs import WHOLE_PARAMS, Dimension, Params, Range, Search, choices

_MLP_SPACE: dict[str, Dimension] = {
    "learning_rate": Range(low=0.001, high=0.03, log=True),
    "weight_decay": Range(low=0.0001, high=0.3, log=True),
    "dropout": [0.0, 0.1, 0.25],
}
_LINEAR_SPACE = {name: _MLP_SPACE[name] for name in ("learning_rate", "weight_decay")}


def candidates(params: Params, search: Search, seed: int) -> list[Params]:
    """`params`, with each of the search's points laid over it."""
    space = search.space or _default_space(params)
    points = _grid(space) if search.is_exhaustive else _draws(space, search.trials, seed)
    return [Params.model_validate(params.model_dump() | point) for point in points]


def _default_space(params: Params) -> dict[str, Dimension]:
    space = _MLP_SPACE if params.family == "mlp" else _LINEAR_SPACE
    return {name: values for name, values in space.items() if getattr(params, name) is None}


def _grid(space: dict[str, Dimension]) -> list[dict[str, Any]]:
    lists = [choices(name, dimension) for name, dimension in space.items()]
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*lists)]


def _draws(space: dict[str, Dimension], count: int, seed: int) -> list[dict[str, Any]]:
    """Different points: `count` of them, or fewer if the space has no more."""
    random = np.random.default_rng(seed)
    points: dict[str, dict[str, Any]] = {}
    for _ in range(20 * count):
        point = {name: _draw(name, space[name], random) for name in sorted(space)}
        points[repr(point)] = point
        if len(points) == count:
            break
    return list(points.values())


def _draw(name: str, dimension: Dimension, random: np.random.Generator) -> Any:
    if isinstance(dimension, list) or dimension.step is not None:
        options = choices(name, dimension)
        return options[random.integers(len(options))]
    low, high = dimension.low, dimension.high
    if dimension.log:
        value = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        value = random.uniform(low, high)
    return round(value) if name in WHOLE_PARAMS else min(max(float(f"{value:.4g}"), low), high)
