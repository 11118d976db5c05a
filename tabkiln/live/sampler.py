"""Samples the rows that watched models serve, with no write in the request that serves them.

Each row gets a priority: the time, plus Gumbel noise scaled by how long rows should last. The
highest priorities are then a random sample in which a row's chance fades with its age, and the
samples of several processes can be merged with no count of what each has seen.
"""

import heapq
import math
import threading
import time
from operator import itemgetter

import numpy as np
from pydantic_core import from_json, to_json
from sqlalchemy import Connection

from tabkiln.specs import WatchSpec
from tabkiln.storage import watches
from tabkiln.storage.database import Database
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import RecordTable, Table

_USUAL_SECONDS = 3600


class Sampler:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, WatchSpec] = {}
        self._floors: dict[str, float] = {}
        self._waiting: dict[tuple[str, WatchSpec], list[tuple[float, bytes]]] = {}
        self._random = np.random.default_rng()
        self._lock, self._flushing = threading.Lock(), threading.Lock()

    def offer(self, name: str, table: Table, encoder: Encoder) -> None:
        """Only the model's own input columns are kept."""
        if (watch := self._watches.get(name)) is None:
            return
        lasting = (watch.every_seconds or 2 * _USUAL_SECONDS) / 2
        priorities = self._random.gumbel(time.time(), lasting, table.rows)
        best = np.argsort(priorities)[-watch.rows :]
        if not len(best := best[priorities[best] > self._floors.get(name, -math.inf)]):
            return
        rows = [
            to_json({name: record[name] for name in encoder.names})
            for record in encoder.adopt(table.subset(best)).as_records()
        ]
        with self._lock:
            waiting = self._waiting.setdefault((name, watch), [])
            waiting += zip(priorities[best].tolist(), rows, strict=True)
            if len(waiting) > 2 * watch.rows:
                waiting[:] = heapq.nlargest(watch.rows, waiting, key=itemgetter(0))

    def flush(self) -> None:
        """Store what has been sampled, and find out which models are watched."""
        with self._flushing:
            with self._lock:
                waiting, self._waiting = self._waiting, {}
            # Floors are not kept for long, since a sample may be emptied or enlarged.
            floors = {}
            for (name, watch), ranked in waiting.items():
                with self._database.write() as connection:
                    if floor := watches.add_to_sample(connection, name, watch, ranked):
                        floors[name] = floor
            with self._database.read() as connection:
                before, self._watches = self._watches, watches.every(connection)
            self._floors = floors if before == self._watches else {}


def sampled_table(connection: Connection, name: str, encoder: Encoder) -> RecordTable:
    """The sampled rows that have these inputs: an earlier version may have had others."""
    needed = set(encoder.names)
    records = map(from_json, watches.sample(connection, name))
    return RecordTable([record for record in records if record.keys() >= needed])
