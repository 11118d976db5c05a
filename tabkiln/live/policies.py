"""How a policy begins, and gains actions."""

from sqlalchemy import Connection

from tabkiln.decisions.learner import PolicyLearner
from tabkiln.errors import InvalidInputError
from tabkiln.model.target import Classes
from tabkiln.online import snapshots
from tabkiln.specs import MAX_CLASSES, Label, PolicySpec, label_text
from tabkiln.storage import policies
from tabkiln.tables.encoding import Encoder


def create(connection: Connection, spec: PolicySpec) -> None:
    actions = Classes.declared("action", spec.actions, "actions")
    learner = PolicyLearner.start(Encoder.unfitted(spec.features), actions)
    policies.add(connection, spec, snapshots.dump(learner), 0, None)


def add_actions(connection: Connection, name: str, more: list[Label]) -> None:
    """Those that it has already are passed over. The learner hears of them with the next reward."""
    entry = policies.get(connection, name, lock=True)
    known = set(map(label_text, entry.spec.actions))
    labels = entry.spec.actions + [label for label in more if label_text(label) not in known]
    if len(labels) > MAX_CLASSES:
        raise InvalidInputError(f"actions: a policy can have at most {MAX_CLASSES:,}.")
    actions = Classes.declared("action", labels, "actions").labels
    policies.change(connection, entry.key, entry.spec.model_copy(update={"actions": actions}))
