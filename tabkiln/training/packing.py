"""Packs members into stacks that suit the cache and keep every core busy."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import TypeVar

from tabkiln.training.study import Member

T = TypeVar("T")

# Multiplications in one forward pass of a stack. Below this, Python's time between calls shows;
# above it, the activations no longer fit in the cache.
_STACK_WORK = 64_000_000
_MOST_MEMBERS = 64
_GPU_NUMBERS = 100_000_000


def pack(members: Sequence[Member], cores: int, on_gpu: bool = False) -> list[list[Member]]:
    """Stacks in the order to run them. A trial's folds run at the same time wherever they can, so
    that a time limit leaves whole trials."""
    by_shape: dict[tuple[object, ...], dict[str, list[Member]]] = {}
    for member in members:
        by_shape.setdefault(member.shape, {}).setdefault(member.leg.key, []).append(member)
    stacks: list[list[Member]] = []
    for by_leg in by_shape.values():
        groups = list(by_leg.values())
        trial = groups[0][0].trial
        most = min(_MOST_MEMBERS, _STACK_WORK / (trial.architecture.work * trial.batch_size))
        if on_gpu:  # where only memory limits a stack
            most = _GPU_NUMBERS / (
                trial.architecture.size + 8 * trial.batch_size * sum(trial.hidden)
            )
        count = math.ceil(len(groups) / max(1, most // len(groups[0])))
        if len(by_shape) < cores or count > 1:
            count = math.ceil(count / cores) * cores
        stacks += [list(chain(*part)) for part in _cut(groups, count)]
    # The last few stacks would leave cores idle, so they are cut finer.
    if left_over := len(stacks) % cores:
        pieces = _cut(range(cores), left_over)
        last = zip(stacks[-left_over:], pieces, strict=True)
        stacks[-left_over:] = [
            list(part) for stack, each in last for part in _cut(stack, len(each))
        ]
    return stacks


def _cut(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Into `count` parts of nearly one size, or into single items if there are fewer."""
    count = min(count, len(items))
    bounds = [math.ceil(len(items) * i / count) for i in range(count + 1)]
    return [items[start:end] for start, end in pairwise(bounds)]
