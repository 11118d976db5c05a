"""Carries weights over into a network that has room for more levels or more classes."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from tabkiln.model.network import Architecture


def carry_over(values: Tensor, old: Architecture, new: Architecture, fresh: Tensor) -> Tensor:
    """`fresh`, with `values` written wherever `old` had a weight. Both are (members, size)."""
    later = old.shapes["dense0.weight"][1] - old.terms - sum(old.one_hot.values())
    inputs = places(*([each.terms, *each.one_hot.values(), later] for each in (old, new)))
    slots = places(*([1, *each.embedded.values()] for each in (old, new)))
    targets = new.views(fresh)
    for name, source in old.views(values).items():
        target = targets[name]
        if name.startswith(f"{old.last}."):
            target = target[:, : old.outputs]
        if name == "vectors":
            target[:, :, slots] = source
        elif name == "dense0.weight":
            target[:, :, inputs] = source
        elif name == "scale":
            target[:, inputs] = source
        else:
            target.copy_(source)
    return fresh


def places(old: Sequence[int], new: Sequence[int]) -> Tensor:
    """Where the items of runs laid end to end are found, once each run has grown at its end."""
    starts = accumulate(new, initial=0)
    found = [start + i for start, length in zip(starts, old, strict=False) for i in range(length)]
    return torch.tensor(found, dtype=torch.int64)
