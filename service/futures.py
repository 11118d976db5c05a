"""Hands the outcomes of work that requests shared back to each of them."""

import asyncio
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def settle(futures: Sequence[asyncio.Future[T]], outcomes: Sequence[T | Exception]) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
