"""The versions that a process has lately been asked for."""

import threading
from collections import OrderedDict

from sqlalchemy import Connection

from tabkiln.errors import InvalidInputError
from tabkiln.live.replica import Replica
from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.online.model import OnlineModel
from tabkiln.storage import registry
from tabkiln.storage.database import Database
from tabkiln.storage.registry import Head, VersionKey

_MOST_VERSIONS = 64


class Catalog:
    """A version's number is never used again, so nothing here can stand for the wrong model."""

    def __init__(self) -> None:
        self._entries: OrderedDict[VersionKey, Model | Replica] = OrderedDict()
        self._lock = threading.Lock()

    def model(self, connection: Connection, head: Head) -> Model | OnlineModel:
        entry = self.entry(connection, head)
        return entry.model(connection, head) if isinstance(entry, Replica) else entry

    def entry(self, connection: Connection, head: Head) -> Model | Replica:
        with self._lock:
            if head.key in self._entries:
                self._entries.move_to_end(head.key)
                return self._entries[head.key]
        trained = trained_model(connection, head.key)
        loaded = trained if trained and not head.is_online else Replica(head.key, trained)
        with self._lock:
            entry = self._entries.setdefault(head.key, loaded)
            if len(self._entries) > _MOST_VERSIONS:
                self._entries.popitem(last=False)
        return entry

    def save_idle(self, database: Database, seconds: float) -> None:
        """Snapshot the online versions that have learned nothing for this long."""
        with self._lock:
            replicas = [entry for entry in self._entries.values() if isinstance(entry, Replica)]
        for replica in replicas:
            replica.save_if_idle(database, seconds)


def trained_model(connection: Connection, key: VersionKey) -> Model | None:
    packed = registry.fetch(connection, key)
    return None if packed is None else stored.load(packed)


def trained_parent(model: Model | OnlineModel) -> Model:
    """The model itself, or the one that it went online from."""
    trained = model.parent if isinstance(model, OnlineModel) else model
    if trained is None:
        raise InvalidInputError("The model started from nothing, and has no trained parent.")
    return trained
