"""Queues the updates to each model, so that those which arrive together share one commit."""

import asyncio
from collections import deque
from collections.abc import Sequence

from fastapi.concurrency import run_in_threadpool

from tabkiln.live.catalog import Catalog
from tabkiln.live.sitting import teach
from tabkiln.live.updates import MOST_ROWS, Update
from tabkiln.resources import Receipt
from tabkiln.storage.database import Database

from .foreground import Foreground
from .futures import settle

_Queue = deque[tuple[Update, asyncio.Future[Receipt]]]


class Teacher:
    def __init__(self, database: Database, catalog: Catalog, foreground: Foreground) -> None:
        self._database, self._catalog, self._foreground = database, catalog, foreground
        self._queues: dict[str, tuple[_Queue, asyncio.Task[None]]] = {}

    async def submit(self, reference: str, update: Update) -> Receipt:
        if reference not in self._queues:
            queue = _Queue()
            self._queues[reference] = queue, asyncio.create_task(self._drain(reference, queue))
        receipt = asyncio.Future[Receipt]()
        self._queues[reference][0].append((update, receipt))
        return await receipt

    async def _drain(self, reference: str, queue: _Queue) -> None:
        while queue:
            group = [queue.popleft()]
            rows = len(group[0][0])
            while queue and (rows := rows + len(queue[0][0])) <= MOST_ROWS:
                group.append(queue.popleft())
            outcomes = await run_in_threadpool(self._teach, reference, [each for each, _ in group])
            settle([receipt for _, receipt in group], outcomes)
        del self._queues[reference]

    def _teach(self, reference: str, updates: list[Update]) -> Sequence[Receipt | Exception]:
        try:
            pause = self._foreground.give_way
            return teach(self._database, self._catalog, reference, updates, pause)
        except Exception as error:  # each request reports it
            return [error] * len(updates)
