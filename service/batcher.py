"""Queues the writes to each model or policy, so that those which arrive together share a commit."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence, Sized
from typing import Generic, TypeVar

from fastapi.concurrency import run_in_threadpool

from tabkiln.specs import MAX_BATCH_ROWS

from .futures import settle

Item = TypeVar("Item", bound=Sized)
Reply = TypeVar("Reply")


class Batcher(Generic[Item, Reply]):
    def __init__(self, work: Callable[[str, list[Item]], Sequence[Reply | Exception]]) -> None:
        self._work = work
        self._queues: dict[str, deque[tuple[Item, asyncio.Future[Reply]]]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}  # which the loop holds only weakly

    async def submit(self, name: str, item: Item) -> Reply:
        if name not in self._queues:
            self._queues[name], self._tasks[name] = deque(), asyncio.create_task(self._drain(name))
        reply = asyncio.Future[Reply]()
        self._queues[name].append((item, reply))
        return await reply

    async def _drain(self, name: str) -> None:
        while queue := self._queues[name]:
            group = [queue.popleft()]
            rows = len(group[0][0])
            while queue and (rows := rows + len(queue[0][0])) <= MAX_BATCH_ROWS:
                group.append(queue.popleft())
            outcomes = await run_in_threadpool(self._try, name, [item for item, _ in group])
            settle([reply for _, reply in group], outcomes)
        del self._queues[name], self._tasks[name]

    def _try(self, name: str, items: list[Item]) -> Sequence[Reply | Exception]:
        try:
            return self._work(name, items)
        except Exception as error:  # each request reports it
            return [error] * len(items)
