"""What another policy, or one action, would have earned on a log."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabkiln.decisions import estimates
from tabkiln.decisions.learner import split
from tabkiln.decisions.logged import Logged, require
from tabkiln.decisions.policy import Policy
from tabkiln.decisions.report import OffPolicyReport
from tabkiln.errors import InvalidInputError, NoSupportError, listed
from tabkiln.model.target import Classes
from tabkiln.tables.levels import UNKNOWN
from tabkiln.tables.table import Floats
from tabkiln.training.metrics import effective_rows

_FEW_ROWS, _THIN_COVER = 30, 0.95
_MOST_CHUNK_ROWS = 512
_LEAST_PROBABILITY = 1e-30

Chances = Callable[[NDArray[np.int64]], Floats]  # of the log's actions, at places among kept rows


class Candidate(NamedTuple):
    """With no policy, it always takes its one action."""

    actions: Classes
    policy: Policy | None = None
    exploration: float = 0.0


def evaluate(
    logged: Logged,
    probability_column: str,
    candidate: Candidate,
    seed: int,
    progress: Callable[[float], None],
) -> OffPolicyReport:
    kept, chances = logged.kept, _chances(logged, candidate)
    stated = logged.table.numbers([probability_column])[0]
    is_sound = (stated > 0) & (stated <= 1) | ~np.isin(np.arange(len(stated)), kept)
    require(is_sound, probability_column, "it must be above 0, and at most 1.")
    if np.ptp(rewards := logged.rewards[kept]) == 0:
        raise InvalidInputError(f"Every reward is {rewards[0]:g}, so no choice can be told apart.")

    # The reward model predicts each chunk before it learns it, so no reward explains itself.
    (learner, lesson), order = logged.lesson(), logged.order(seed)
    chance, of_logged, of_chosen = np.zeros((3, len(kept)))
    done = 0
    while len(rows := order[done : done + min(32 + done // 8, _MOST_CHUNK_ROWS)]):
        (contexts, taken), each = split(lesson.rows[rows]), np.arange(len(rows))
        expected = learner.model.rewards(contexts).clip(rewards.min(), rewards.max())
        given = chances(rows)
        chance[rows], of_logged[rows] = given[each, taken], expected[each, taken]
        of_chosen[rows] = (given * expected).sum(axis=1) + (1 - given.sum(axis=1)) * rewards.mean()
        learner.learn(lesson[rows])
        progress((done := done + len(rows)) / len(kept))

    weights = chance / np.maximum(stated[kept], _LEAST_PROBABILITY)
    estimates.require_support(weights, stated[kept])
    effective = effective_rows(weights)
    is_thin = effective < _FEW_ROWS or weights.mean() < _THIN_COVER
    thin = "The log seldom made some of these choices, so go by the intervals and not the values."
    return OffPolicyReport(
        decisions=len(kept),
        logged=rewards.mean(),
        effective_rows=effective,
        estimates=estimates.estimate(weights, rewards, of_logged, of_chosen),
        warnings=logged.warnings + [thin] * bool(is_thin),
    )


def _chances(logged: Logged, candidate: Candidate) -> Chances:
    """The candidate chooses among the actions that each decision allowed."""
    actions, policy = candidate.actions, candidate.policy
    places = np.array([actions.place(label) for label in logged.actions.labels])
    if absent := [x for place, x in enumerate(actions.labels) if place not in places]:
        raise NoSupportError(f"The log has no support: it never had the actions {listed(absent)}.")
    subsets, subset_of = logged.allowed(actions)
    if len(barred := np.flatnonzero(subsets.sum(axis=1)[subset_of] == 0)):
        since = logged.table.rows - 1 - logged.kept[barred[-1]]
        raise NoSupportError(
            f"The log has no support in {len(barred):,} decisions, which did not allow "
            f"{listed(actions.labels)}."
            + f" Set `last` to {since} to leave them out."
            * bool(since)
        )
    if policy is None:
        return lambda rows: np.tile((places != UNKNOWN).astype(float), (len(rows), 1))
    contexts = policy.rows(policy.encode(policy.encoder.adopt(logged.table)))[logged.kept]

    def chances(rows: NDArray[np.int64]) -> Floats:
        own = policy.probabilities(contexts[rows], subsets[subset_of[rows]], candidate.exploration)
        return np.where(places == UNKNOWN, 0, own[:, places])

    return chances
