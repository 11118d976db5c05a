"""How an online version begins: from nothing, from a trained version, or from a snapshot."""

from sqlalchemy import Connection

from tabkiln.errors import ConflictError, InvalidInputError, quoted
from tabkiln.live.catalog import trained_model
from tabkiln.model.stored import Stored
from tabkiln.model.target import Classes, Quantity
from tabkiln.online import snapshots
from tabkiln.online.learner import Learner
from tabkiln.online.model import OnlineModel
from tabkiln.specs import BlankModel
from tabkiln.storage import aliasing, log, references, registry, validations
from tabkiln.storage.references import Head, VersionKey
from tabkiln.tables.encoding import Encoder


def create(connection: Connection, spec: BlankModel) -> VersionKey:
    if spec.classes is None:
        target: Classes | Quantity = Quantity(name=spec.target)
    else:
        target = Classes.declared(spec.target, spec.classes, "classes")
    learner = Learner.start(Encoder.unfitted(spec.features), target)
    summary = registry.summarise(learner.model.encoder, target, kind="online")
    key = registry.register(connection, spec.name, summary, None)
    # Checked after the version is added, which is what makes rivals for the name take turns.
    if references.resolve(connection, spec.name).key != key:
        raise ConflictError(f"There is already a model named {quoted(spec.name)}.")
    log.add_snapshot(connection, key, 0, snapshots.dump(learner))
    return key


def branch(
    connection: Connection, head: Head, model: OnlineModel, snapshot: Stored, step: int
) -> VersionKey:
    """Add an online version that goes on from the head's, and move the head's alias to it."""
    summary = registry.summarise(
        model.encoder, model.target, kind="online", parent=head.key.version
    )
    trained = registry.fetch(connection, head.key)
    key = registry.register(connection, head.key.name, summary, trained, step=step)
    validations.inherit(connection, head.key, key)
    log.add_snapshot(connection, key, step, snapshot)
    if head.alias:
        aliasing.point(connection, key, head.alias)
    return key


def restore(connection: Connection, reference: str, step: int, freeze: bool) -> VersionKey:
    """Go back to a snapshot as a new version, so that going back loses nothing."""
    references.lock(connection, references.name_in(reference))
    head = require_online(references.resolve(connection, reference))
    if freeze and not head.alias:
        raise InvalidInputError("frozen: only an alias can be frozen, and the reference has none.")
    snapshot = log.fetch_snapshot(connection, head.key, step)
    model = Learner.load(snapshot, trained_model(connection, head.key)).model
    key = branch(connection, head, model, snapshot, step)
    if freeze and head.alias:
        aliasing.point(connection, key, head.alias, frozen=True)
    return key


def require_online(head: Head) -> Head:
    if not head.is_online:
        raise ConflictError(
            f"{head.key} was made by a job, and only online versions have snapshots."
        )
    return head
