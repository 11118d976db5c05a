"""The versions and policies that a process has lately been asked for."""

import threading
from collections import OrderedDict
from functools import partial
from typing import Any

from sqlalchemy import Connection

from tabkiln.decisions.learner import PolicyLearner
from tabkiln.decisions.policy import Policy
from tabkiln.errors import InvalidInputError
from tabkiln.live.replica import Replica
from tabkiln.model import stored
from tabkiln.model.model import Model
from tabkiln.online.learner import Learner
from tabkiln.online.model import OnlineModel
from tabkiln.storage import registry
from tabkiln.storage.database import Database
from tabkiln.storage.references import Head, VersionKey

_Entry = Model | Replica[Any]

_USUAL_BYTES = 256 << 20
_LEARNER_BYTES = 4 << 20


class Catalog:
    """A version's number is never used again, so nothing here can stand for the wrong model."""

    def __init__(self, most_bytes: int = _USUAL_BYTES) -> None:
        self._entries: OrderedDict[VersionKey, tuple[_Entry, int]] = OrderedDict()
        self._room = most_bytes
        self._lock = threading.Lock()

    def ready(self, head: Head) -> Model | OnlineModel | None:
        """The model, if there is nothing to load or replay for it."""
        entry = self._find(head.key)
        return entry.ready(head) if isinstance(entry, Replica) else entry

    def model(self, connection: Connection, head: Head) -> Model | OnlineModel:
        entry = self.entry(connection, head)
        return entry.model(connection, head) if isinstance(entry, Replica) else entry

    def entry(self, connection: Connection, head: Head) -> Model | Replica[OnlineModel]:
        if found := self._find(head.key):
            return found
        trained = trained_model(connection, head.key)
        size = _prepare(trained) if trained else 0
        if trained and not head.is_online:
            return self._keep(head.key, trained, size)
        replica = Replica(head.key, partial(Learner.load, parent=trained))
        return self._keep(head.key, replica, size + _LEARNER_BYTES)

    def policy(self, head: Head) -> Replica[Policy]:
        found = self._find(head.key) or self._keep(
            head.key, Replica(head.key, PolicyLearner.load), _LEARNER_BYTES
        )
        assert isinstance(found, Replica)
        return found

    def _keep(self, key: VersionKey, loaded: _Entry, size: int) -> _Entry:
        """Returns another thread's, if that was first."""
        with self._lock:
            if key not in self._entries:
                self._room -= size
                while self._room < 0 and self._entries:
                    self._room += self._entries.popitem(last=False)[1][1]
            return self._entries.setdefault(key, (loaded, size))[0]

    def _find(self, key: VersionKey) -> _Entry | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def save_idle(self, database: Database, seconds: float) -> None:
        """Snapshot the online versions that have learned nothing for this long."""
        with self._lock:
            replicas = [entry for entry, _ in self._entries.values() if isinstance(entry, Replica)]
        for replica in replicas:
            replica.save_if_idle(database, seconds)


def _prepare(model: Model) -> int:
    """Build what its first prediction would have to. Returns about how many bytes it all takes."""
    _ = model.session
    levels = sum(len(column.index.exact) for column in model.encoder.categories)
    return (1 << 19) + 3 * sum(network.weights.nbytes for network in model.networks) + 300 * levels


def trained_model(connection: Connection, key: VersionKey) -> Model | None:
    packed = registry.fetch(connection, key)
    return None if packed is None else stored.load(packed)


def trained_parent(model: Model | OnlineModel) -> Model:
    """The model itself, or the one that it went online from."""
    trained = model.parent if isinstance(model, OnlineModel) else model
    if trained is None:
        raise InvalidInputError("The model started from nothing, and has no trained parent.")
    return trained
