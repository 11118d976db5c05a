"""The arithmetic of policies and of off-policy estimates."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from tabkiln.decisions import estimates
from tabkiln.decisions.learner import PolicyLearner, read_lesson
from tabkiln.decisions.policy import draw
from tabkiln.decisions.ridges import Ridges
from tabkiln.errors import NoSupportError
from tabkiln.model.target import Classes
from tabkiln.online import snapshots
from tabkiln.online.lessons import Lesson
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import RecordTable

TYPES = {"x": "number", "city": "category"}
CELLS = st.fixed_dictionaries({"x": st.none() | st.floats(), "city": st.sampled_from("abc")})
EVENTS = st.lists(st.tuples(CELLS, st.integers(0, 4), st.floats(-1e100, 1e100)), min_size=1)


def teach(learner, events):
    rows, taken, rewards = zip(*events, strict=True)
    actions = [*range(max(*taken, 1) + 1)]
    lesson = read_lesson(
        learner.model, actions, RecordTable(rows), np.array(taken), np.array(rewards)
    )
    learner.make_room((lesson := Lesson.load(lesson.dump())).news)
    learner.learn(lesson)


def untaught():
    return PolicyLearner.start(Encoder.unfitted(TYPES), Classes(name="action", labels=[0, 1]))


@given(st.lists(EVENTS, max_size=3), CELLS, st.sets(st.integers(0, 5), min_size=1), st.floats(0, 1))
def test_any_history_gives_the_allowed_actions_a_distribution(history, row, subset, exploration):
    straight, restarted = untaught(), untaught()
    for events in history:
        restarted = PolicyLearner.load(snapshots.dump(restarted))
        for learner in (straight, restarted):
            teach(learner, events)
    assert snapshots.dump(straight) == snapshots.dump(restarted)
    policy, allowed = straight.model, np.isin(np.arange(6), [*subset])[None]
    rows = policy.rows(policy.encode(RecordTable([row])))
    chances = policy.probabilities(rows, allowed, exploration)
    assert chances.sum() == pytest.approx(1)
    assert ((chances > 0) == allowed).all()
    assert chances[allowed].min() >= exploration / len(subset) - 1e-12
    assert draw(chances, np.random.default_rng(0)).item() in subset


def test_the_ridges_match_scikit_learns():
    random = np.random.default_rng(0)
    terms = np.column_stack([random.normal(size=(90, 3)), np.ones(90)])
    taken, rewards = random.integers(2, size=90), random.normal(5, 1, 90)
    _, fitted, doubts = Ridges.empty(2, 4).after(terms, taken, rewards).estimate(terms, 5)
    own = terms[taken == 1]
    reference = Ridge(alpha=1, fit_intercept=False).fit(own, rewards[taken == 1] - 5)
    assert fitted[1] == pytest.approx(reference.predict(terms))
    assert doubts[1] ** 2 == pytest.approx(
        np.diag(terms @ np.linalg.solve(own.T @ own + np.eye(4), terms.T))
    )


@pytest.mark.parametrize(("rare", "widest"), [(0.5, 0.12), (0.02, 0.5), (0.002, 1)])
def test_the_intervals_cover_however_seldom_the_log_strays(rare, widest):
    """The log takes the action where it pays 0.8, and only by chance where it pays 0.3."""
    random, rows, covered, widths = np.random.default_rng(0), 4000, [], []
    for _ in range(200):
        suits = random.random(rows) < 0.2
        chances, means = np.where(suits, 0.9, rare), np.where(suits, 0.8, 0.3)
        weights = (random.random(rows) < chances) / chances
        rewards = (random.random(rows) < np.where(weights > 0, means, 0.6)).astype(float)
        with suppress(NoSupportError):
            estimates.require_support(weights, chances)
            wrong = np.full(rows, 0.7)  # a reward model that is no help must do no harm
            found = [x.interval for _, x in estimates.estimate(weights, rewards, wrong, wrong)]
            covered.append([low <= 0.4 <= high for low, high in found])
            widths.append([high - low for low, high in found])
    assert len(covered) > 120
    assert np.mean(covered, axis=0).min() >= 0.92
    assert np.mean(widths, axis=0).max() < widest
