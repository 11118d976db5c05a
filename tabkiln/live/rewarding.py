"""Rewards that are learned as one lesson, and committed together with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import Connection

from tabkiln.decisions.learner import read_lesson
from tabkiln.decisions.report import Counted
from tabkiln.errors import ConflictError, NotFoundError, TabkilnError, quoted
from tabkiln.live.catalog import Catalog
from tabkiln.live.exporting import contexts_of
from tabkiln.live.ledger import Ledger, until_not_overtaken
from tabkiln.specs import Reward
from tabkiln.storage import decisions, log, policies
from tabkiln.storage.database import Database, now
from tabkiln.storage.decisions import Decision
from tabkiln.storage.policies import Entry
from tabkiln.storage.replies import Claim

_DEFAULTS_A_COMMIT = 4096


@dataclass(frozen=True)
class Given:
    rewards: Sequence[Reward]
    claim: Claim | None

    def __len__(self) -> int:
        return len(self.rewards)


def reward(
    database: Database,
    catalog: Catalog,
    name: str,
    requests: Sequence[Given],
    pause: Callable[[], None],
) -> list[Counted | TabkilnError]:
    """Each request is accepted or refused whole. Those accepted are on disk when this returns."""

    def attempt() -> list[Counted | TabkilnError]:
        with database.turn(policies.stored_name(name)) as connection:
            sitting = _Sitting(connection, policies.get(connection, name), requests)
            outcomes = [sitting.ledger.once(x.claim, partial(sitting.take, x)) for x in requests]
            sitting.learn(database, catalog, pause)
            return outcomes

    return until_not_overtaken(attempt)


def give_defaults(
    database: Database, catalog: Catalog, name: str, pause: Callable[[], None]
) -> None:
    """To as many of the decisions that have waited too long as suit one commit."""
    with database.turn(policies.stored_name(name)) as connection:
        sitting = _Sitting(connection, policies.get(connection, name), [])
        sitting.take_overdue()
        sitting.learn(database, catalog, pause)


class _Sitting:
    def __init__(self, connection: Connection, entry: Entry, requests: Sequence[Given]) -> None:
        self._connection, self._entry = connection, entry
        self.ledger = Ledger(connection, Counted, (given.claim for given in requests))
        ids = [each.id for given in requests for each in given.rewards]
        self._found = decisions.find(connection, entry.key, ids)
        wait = entry.spec.wait_seconds
        self._too_old = 0 if wait is None else now(connection) - wait
        self._rewarded: dict[str, Decision] = {}

    def take(self, given: Given) -> Counted:
        name, new = self._entry.spec.name, dict[str, Decision]()
        counted = Counted(policy=name, step=self._entry.head.step)
        for place, each in enumerate(given.rewards, start=1):
            found = new.get(each.id) or self._rewarded.get(each.id) or self._found.get(each.id)
            if found is None:
                raise NotFoundError(
                    f"Row {place}: no decision of {quoted(name)} has the id {quoted(each.id)}."
                )
            if found.defaulted or (found.reward is None and found.at < self._too_old):
                counted.late += 1
            elif found.reward is None:
                new[each.id] = found._replace(reward=float(each.reward))
            elif found.reward == each.reward:
                counted.repeated += 1
            else:
                raise ConflictError(f"Row {place}: {quoted(each.id)} already has another reward.")
        self._rewarded |= new
        counted.learned = len(new)
        counted.step += len(self._rewarded)
        return counted

    def take_overdue(self) -> None:
        key, default = self._entry.key, self._entry.spec.default_reward
        for each in decisions.unrewarded(self._connection, key, self._too_old, _DEFAULTS_A_COMMIT):
            self._rewarded[each.id] = each._replace(reward=default, defaulted=True)

    def learn(self, database: Database, catalog: Catalog, pause: Callable[[], None]) -> None:
        connection, head, rewarded = self._connection, self._entry.head, [*self._rewarded.values()]
        if not rewarded:
            if self.ledger.new:
                with database.write(connection):
                    self.ledger.write(connection)
            return
        taken = np.array([each.action for each in rewarded])
        rewards = np.array([each.reward for each in rewarded])
        # Read again, since an action may have been added, and then taken, after the first reading.
        spec = policies.get(connection, self._entry.spec.name).spec
        with catalog.policy(head).pupil(connection, head) as pupil:
            table = contexts_of(spec, rewarded)
            lesson = read_lesson(pupil.model, spec.actions, table, taken, rewards)
            pupil.learner.make_room(lesson.news)
            pupil.learn(lesson, pause)
            with database.write(connection):
                log.advance(connection, head.key, len(rewarded))
                pupil.record(connection, head.key, {head.step: lesson.dump()})
                decisions.settle(connection, head.key, rewarded)
                self.ledger.write(connection)
