"""Requests for decisions that are scored together, and logged in one commit before any reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic_core import to_json
from sqlalchemy import Connection

from tabkiln.decisions.policy import Policy, draw
from tabkiln.decisions.report import Choice, Choices
from tabkiln.errors import TabkilnError
from tabkiln.live.catalog import Catalog
from tabkiln.live.ledger import Ledger, OvertakenError, until_not_overtaken
from tabkiln.model.target import limit_answers
from tabkiln.online.learned import Rows
from tabkiln.specs import Label
from tabkiln.storage import decisions, policies
from tabkiln.storage.database import Database
from tabkiln.storage.decisions import Decision
from tabkiln.storage.policies import Entry
from tabkiln.storage.replies import Claim
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import Record, RecordTable

_CHUNK_CELLS = 8192  # rows times actions, to score at a time


@dataclass(frozen=True)
class Asked:
    rows: Sequence[Record]
    actions: Sequence[Label] | None
    claim: Claim | None

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class _Accepted:
    rows: Rows
    contexts: list[bytes]
    allowed: list[int] | None
    reply: Choices  # whose decisions are still to come


def decide(
    database: Database, catalog: Catalog, name: str, requests: Sequence[Asked]
) -> list[Choices | TabkilnError]:
    """It takes no turn, so decisions do not wait for rewards to be learned."""

    def attempt() -> list[Choices | TabkilnError]:
        with database.read() as connection:
            entry = policies.get(connection, name)
            batch = _Batch(entry, catalog.policy(entry.head).model(connection, entry.head))
            ledger = Ledger(connection, Choices, (asked.claim for asked in requests))
            outcomes = [ledger.once(x.claim, partial(batch.take, x)) for x in requests]
            if chosen := batch.choose():
                with database.write(connection):
                    batch.log(connection, chosen)
                    ledger.write(connection)
        return outcomes

    return until_not_overtaken(attempt)


class _Batch:
    def __init__(self, entry: Entry, policy: Policy) -> None:
        self._entry, self._policy = entry, policy
        self._actions = policy.with_later(entry.spec.actions)
        self._accepted: list[_Accepted] = []

    def take(self, asked: Asked) -> Choices:
        policy, allowed = self._policy, None
        limit_answers(self._actions, len(asked), "actions")
        if asked.actions is not None:
            allowed = sorted({self._actions.find(x, "actions", "actions") for x in asked.actions})
        table = policy.encoder.adopt(RecordTable(asked.rows))
        encoded = policy.encode(table)
        warnings = encoded.warnings if policy.step else []
        reply = Choices(
            policy=self._entry.spec.name,
            step=policy.step,
            decisions=[],
            action_type=self._actions.value_type.__name__,
            warnings=warnings,
        )
        contexts = _contexts(policy.encoder, table)
        self._accepted.append(_Accepted(policy.rows(encoded), contexts, allowed, reply))
        return reply

    def choose(self) -> list[tuple[int, float]]:
        """An action and its probability, for each row that was accepted."""
        if not (accepted := self._accepted):
            return []
        masks = np.zeros((len(accepted), self._actions.outputs), bool)
        for mask, each in zip(masks, accepted, strict=True):
            mask[each.allowed or slice(None)] = True
        owners = np.arange(len(accepted)).repeat([len(each.rows) for each in accepted])
        rows, random = Rows.joined([each.rows for each in accepted]), np.random.default_rng()
        size, exploration = _CHUNK_CELLS // self._actions.outputs, self._entry.spec.exploration
        chosen: list[tuple[int, float]] = []
        for chunk in (slice(start, start + size) for start in range(0, len(rows), size)):
            chances = self._policy.probabilities(rows[chunk], masks[owners[chunk]], exploration)
            taken = draw(chances, random)
            chance = chances[np.arange(len(taken)), taken]
            chosen += zip(taken.tolist(), chance.tolist(), strict=True)
        return chosen

    def log(self, connection: Connection, chosen: list[tuple[int, float]]) -> None:
        key, labels = self._entry.key, self._actions.labels
        if (taken := policies.take_numbers(connection, key, len(chosen))) is None:
            raise OvertakenError
        first, now = taken
        choices, made = enumerate(chosen, first), []
        for each in self._accepted:
            for context, (number, (action, chance)) in zip(each.contexts, choices, strict=False):
                name, count = decisions.new_id(number), len(labels)
                made.append(
                    Decision(number, name, now, context, action, chance, count, each.allowed)
                )
                choice = Choice(id=name, action=labels[action], probability=chance)
                each.reply.decisions.append(choice)
        decisions.add(connection, key, made)


def _contexts(encoder: Encoder, table: RecordTable) -> list[bytes]:
    """Dates become ISO 8601, so that a row reads the same among any others."""
    contexts = [[row[name] for name in encoder.names] for row in table.records]
    for place, column in enumerate(encoder.inputs):
        if column.type == "datetime":
            times = table.times(column.name, column.date_style).tolist()
            for context, time in zip(contexts, times, strict=True):
                context[place] = time
    return [to_json(context, inf_nan_mode="null") for context in contexts]
