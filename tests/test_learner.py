"""The online learner, with no server."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from tabkiln.model.growth import carry_over
from tabkiln.model.network import Network
from tabkiln.model.target import Classes, Quantity
from tabkiln.online import networks, snapshots
from tabkiln.online.alarm import Alarm
from tabkiln.online.learner import Learner
from tabkiln.online.lessons import MOST_NEW_LEVELS, Lesson
from tabkiln.online.memory import center_and_spread
from tabkiln.online.mixer import Mixer
from tabkiln.tables.encoding import Encoder
from tabkiln.tables.table import RecordTable

from .tables import curve, fit, sides

TYPES = {"x": "number", "z": "number", "city": "category"}
CLASSES = Classes(name="y", labels=["no", "yes"])


def teach(learner, rows, lag=0):
    """Through the stored form of the lesson, as a replay would."""
    lags = np.arange(len(rows)) % 32 + lag
    lesson = Lesson.load(Lesson.read(learner.model, RecordTable(rows), lags, True).dump())
    learner.make_room(lesson.news)
    return learner.learn(lesson)


def loss(model, frame):
    table = RecordTable(frame.to_dicts())
    prediction, truth = model.predict(table), model.target.truth(table)
    if prediction.probabilities is None:
        return np.sqrt(np.mean((prediction.values - truth) ** 2))
    return -np.log(prediction.probabilities[np.arange(table.rows), truth.astype(int)]).mean()


@pytest.mark.parametrize(
    ("source", "spec"),
    [(sides, {}), (curve, {}), (curve, {"params": {"family": "linear"}})],
    ids=["classes", "values", "linear"],
)
def test_a_steady_stream_never_makes_a_trained_model_worse(source, spec):
    parent, new = fit(source(3000), **spec)[0], source(3000, seed=1)
    learner, rows = Learner.start(parent.encoder, parent.target, parent), source(8000, seed=2)
    for start, end in [(0, 1), (1, 10), (10, 100), (100, 400), (400, 2000), (2000, 8000)]:
        assert not teach(learner, rows[start:end].to_dicts()).alarms.any()
        assert loss(learner.model, new) < 1.02 * loss(parent, new)


def test_a_parents_class_weights_still_apply_once_the_stream_has_taken_over():
    def rare(seed, flipped):
        frame = sides(6000, seed, flipped).with_columns(z=pl.int_range(pl.len()) % 7)
        return frame.filter((pl.col("y") == "no") | (pl.int_range(pl.len()) % 10 == 0))

    parent = fit(rare(0, False), class_weights="balanced")[0]
    learner = Learner.start(parent.encoder, parent.target, parent)
    teach(learner, rare(1, True).to_dicts())
    said = learner.model.predict(RecordTable(rare(2, True).filter(y="yes").to_dicts())).values
    assert said.count("yes") / len(said) > 0.6  # with no weights, about a quarter


_NUMBERS = st.none() | st.floats() | st.integers(-3, 3)
_CELLS = {"x": _NUMBERS, "z": _NUMBERS, "city": st.none() | st.text(max_size=2)}


@given(st.data(), st.booleans())
def test_any_rows_leave_it_finite_and_a_snapshot_changes_nothing(data, is_regression):
    labels = (
        st.floats(allow_nan=False, allow_infinity=False) if is_regression else st.integers(0, 4)
    )
    batches = st.lists(st.fixed_dictionaries(_CELLS | {"y": labels}), min_size=1, max_size=40)
    target = Quantity(name="y") if is_regression else CLASSES
    straight, restarted = (Learner.start(Encoder.unfitted(TYPES), target) for _ in range(2))
    for rows in data.draw(st.lists(batches, min_size=1, max_size=4)):
        restarted = Learner.load(snapshots.dump(restarted), None)
        assert np.array_equal(teach(straight, rows).blended, teach(restarted, rows).blended)
        prediction = straight.model.predict(RecordTable(rows))
        assert np.isfinite(prediction.values if is_regression else prediction.probabilities).all()
    assert snapshots.dump(straight) == snapshots.dump(restarted)


@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-12), (-1e5, 1e9)])
def test_the_units_of_columns_and_target_do_not_matter(shift, scale):
    def moved(seed):
        return curve(3000, seed).select(pl.all() * scale + shift)

    learner = Learner.start(Encoder.unfitted({"x": "number", "z": "number"}), Quantity(name="y"))
    teach(learner, moved(0).to_dicts())
    assert loss(learner.model, moved(1)) < 0.15 * scale


def test_a_rows_answer_does_not_depend_on_the_others_and_a_served_copy_stands_still():
    learner = Learner.start(Encoder.unfitted(TYPES), CLASSES)
    teach(learner, sides().to_dicts())
    served, rows = learner.model.frozen(), sides(300, seed=1).to_dicts()
    together = served.predict(RecordTable(rows)).probabilities
    teach(learner, [row | {"city": "new"} for row in sides(flipped=True).to_dicts()])
    alone = [served.predict(RecordTable([row])).probabilities[0] for row in rows]
    np.testing.assert_allclose(alone, together, atol=1e-5)


def test_the_last_label_is_leaned_on_only_if_it_comes_in_time():
    runs = np.repeat(np.random.default_rng(0).choice(["no", "yes"], 150), 10)
    rows = sides(len(runs)).with_columns(y=runs).to_dicts()
    hits = []
    for lag in (0, 50):
        learner = Learner.start(Encoder.unfitted(TYPES), CLASSES)
        said = [teach(learner, [row], lag).blended.argmax() for row in rows]
        hits.append(np.mean((said == (runs == "yes"))[500:]))
    assert hits[0] > 0.85 > 0.7 > hits[1]


def test_gaps_that_begin_late_are_learned():
    learner = Learner.start(Encoder.unfitted(TYPES), CLASSES)
    teach(learner, sides().to_dicts())
    rows = sides(1500, seed=1).to_dicts()
    rows[::3] = [row | {"z": None, "y": "no"} for row in rows[::3]]
    teach(learner, rows)
    asked = [{"x": 1, "z": z, "city": "a"} for z in (None, 0)]
    assert learner.model.predict(RecordTable(asked)).values == ["no", "yes"]


def test_new_levels_stop_at_their_limit():
    learner = Learner.start(Encoder.unfitted(TYPES), CLASSES)
    rows = sides(1200).with_columns(city=pl.format("c{}", pl.int_range(pl.len()))).to_dicts()
    teach(learner, rows)
    assert len(learner.model.encoder.categories[0].levels) == MOST_NEW_LEVELS
    assert "'c1000'" in learner.model.predict(RecordTable(rows)).warnings[0]


def test_growing_a_network_changes_none_of_its_answers():
    encoder = Encoder.unfitted({"a": "category", "b": "category"})
    small = networks.architecture(encoder, 3, 2)
    large = networks.architecture(encoder.with_levels({"a": list(map(str, range(40)))}), 3, 5)
    scaling, weights = networks.untrained(small).scaling, torch.randn(2, small.size)
    grown = carry_over(weights, small, large, torch.randn(2, large.size))
    rows = torch.randn(1, 50, 3), torch.randint(-1, 16, (1, 50, 2))
    before = Network(small, weights, scaling).forward(*rows)
    torch.testing.assert_close(
        Network(large, grown, scaling).forward(*rows)[:, :2], before, atol=1e-3, rtol=0
    )


def test_the_mixer_finds_the_weights_that_logistic_regression_does():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 960))
    is_yes = random.random(960) < 1 / (1 + np.exp(-np.dot([1.5, -0.5, 0], x)))
    opinions, truth = np.stack([np.zeros_like(x), x], axis=1), np.stack([~is_yes, is_yes])
    mixer = Mixer.starting_from(np.zeros(3))
    for start in [*range(0, 960, 32)] * 20:
        block = opinions[..., start : start + 32]
        odds = np.exp(mixer.mix(block))
        chances = odds / odds.sum(axis=0)
        mixer = mixer.after(block, truth[:, start : start + 32] - chances, chances)
    reference = LogisticRegression(C=0.2, fit_intercept=False).fit(x.T, is_yes)
    np.testing.assert_allclose(mixer.weights, reference.coef_[0], atol=0.06)


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.5])
def test_the_alarm_is_quiet_for_a_million_steady_rows_and_then_rings_soon(rate):
    random, alarm = np.random.default_rng(0), Alarm()
    assert not any(alarm.rings_after(32, n) for n in random.binomial(32, rate, 31_250).tolist())
    assert any(alarm.rings_after(32, n) for n in random.binomial(32, rate + 0.25, 10).tolist())


def test_scaling_is_the_mean_and_deviation_unless_a_value_is_wild():
    values = np.random.default_rng(0).normal(5, 2, (500, 3))
    values[::3, 1], values[7, 2] = np.nan, 1e30
    expected = np.nanmean(values[:, :2], axis=0), np.nanstd(values[:, :2], axis=0)
    center, spread = center_and_spread(values)
    np.testing.assert_allclose([center[:2], spread[:2]], expected)
    assert (center[2], spread[2]) == pytest.approx((5, 2), abs=0.3)
