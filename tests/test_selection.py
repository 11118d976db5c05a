"""Scores that can be believed, and what is done with the out-of-fold predictions."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from tabkiln.training.perceptron import learn

from .tables import QUICK, as_table, blobs, curve, fit, noise


@pytest.mark.parametrize("method", ["random", "halving"])
def test_a_search_on_pure_noise_reports_chance(method):
    spec = {"metric": "accuracy", "params": {"hidden": [8], "epochs": 18, "batch_size": 32}}
    reported, best = [], []
    for seed in range(12):
        frame = noise(200, 6, seed)
        _, report, trials = fit(frame, seed=seed, search={"method": method, "trials": 20}, **spec)
        reported.append(report.cv.mean)
        best.append(max(trial.score for trial in trials))
    assert np.mean(reported) == pytest.approx(0.5, abs=0.02)
    assert np.mean(best) > np.mean(reported) + 0.015


def test_random_labels_on_a_wide_table_score_chance(api):
    result = api.train(api.upload(noise(200, 500)), "y", metric="accuracy")
    assert result["cv"]["mean"] == pytest.approx(0.5, abs=0.1)
    assert result["diagnosis"]["fit"] != "good"


def test_group_folds_see_through_near_copies(api):
    frame = pl.concat([noise(100, 5).with_row_index("customer")] * 10)
    jitter = np.random.default_rng(0).normal(0, 0.01, 1000)
    dataset = api.upload(frame.with_columns(pl.col("column_0") + jitter))
    naive = api.train(dataset, "y", metric="accuracy", ignore=["customer"])
    grouped = api.train(dataset, "y", metric="accuracy", cv={"group_column": "customer"})
    assert naive["cv"]["mean"] > 0.9
    assert grouped["cv"]["mean"] == pytest.approx(0.5, abs=0.12)
    assert grouped["left_out"] == [{"column": "customer", "reason": "holds the groups"}]


def test_time_folds_cannot_see_the_future_but_the_served_model_has_seen_it_all(api):
    day = np.random.default_rng(0).permutation(600)
    frame = curve().with_columns(day=np.datetime64("2020-01-01") + day, late=day >= 500)
    frame = frame.with_columns(y=pl.col("y") + 5 * pl.col("late"))
    result = api.train(api.upload(frame), "y", cv={"time_column": "day"}, params=QUICK)
    assert max(result["cv"]["folds"][:-1]) < 2 < 4 < result["cv"]["folds"][-1]
    late = frame.filter("late")
    assert (
        np.abs(api.predict(result["model"], late)["predictions"] - late["y"].to_numpy()).mean()
        < 0.5
    )


def test_halving_goes_on_with_the_best_and_ends_where_a_grid_would():
    space = {"learning_rate": [1e-5, 1e-4, 1e-3, 1e-2], "weight_decay": [0.0, 0.1, 1.0]}
    params = {"recipe": "plain", "hidden": [16], "epochs": 27, "batch_size": 32, "dropout": 0.1}
    _, whole, all_trials = fit(curve(), params=params, search={"method": "grid", "space": space})
    _, halved, trials = fit(curve(), params=params, search={"method": "halving", "space": space})
    assert halved.params == whole.params
    assert sum(trial.curve[-1].epoch for trial in trials) <= 12 * 27 / 3
    assert {trial.status for trial in trials} == {"pruned", "succeeded"}
    for trial, uninterrupted in zip(trials, all_trials, strict=True):
        assert trial.status == "pruned" or trial.folds == uninterrupted.folds


def test_the_best_effort_blends_more_trials_and_keeps_what_the_user_set(api):
    result = api.train(api.upload(curve(300)), "y", effort="best", params={"epochs": 40})
    trials = api.trials(result["job"])
    assert len(trials) == 8
    assert {trial["params"]["epochs"] for trial in trials} == {40}
    assert len(result["blend"]) > 1
    assert sum(each["share"] for each in result["blend"]) == pytest.approx(1)
    assert result["cv"]["mean"] < 0.13


def rare_class(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    chance = 1 / (1 + np.exp(3.2 - 1.2 * x))
    return pl.DataFrame(
        {"x": x, "y": np.where(random.random(rows) < chance, "hit", "miss")}
    ), chance


def test_probabilities_are_calibrated():
    model = fit(rare_class(6000, 0)[0])[0]
    new, chance = rare_class(5000, 1)
    assert np.abs(model.predict(as_table(new)).probabilities[:, 0] - chance).mean() < 0.01


def test_an_undertrained_networks_timid_probabilities_are_sharpened():
    params = {"family": "linear", "learning_rate": 0.01, "epochs": 30}
    model, report, [trial] = fit(blobs(rows=400), params=params)
    assert model.readout.temperature < 0.5
    assert report.cv.mean < trial.score / 3


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_a_metric_of_labels_gets_a_tuned_threshold(api, metric):
    result = api.train(
        api.upload(rare_class(4000, 0)[0]), "y", metric=metric, params={"epochs": 20}
    )
    assert (result["positive_class"], result["threshold"] < 0.3) == ("hit", True)
    new = rare_class(10_000, 1)[0]
    reply = api.predict(result["model"], new)
    hits, chances = np.array(reply["predictions"]) == "hit", np.array(reply["probabilities"])[:, 0]
    assert (hits == (chances > result["threshold"])).all()
    measure = f1_score if metric == "f1" else balanced_accuracy_score
    actual = measure(new["y"] == "hit", hits)
    assert actual > measure(new["y"] == "hit", chances > 0.5) + 0.12
    assert result["cv"]["mean"] == pytest.approx(actual, abs=0.05)


@pytest.mark.parametrize(("weights", "share"), [("balanced", 0.5), ({"a": 36}, 0.8), (None, 0.1)])
def test_class_weights_move_the_probabilities(weights, share):
    frame = noise(2000, 1).with_columns(y=np.where(np.arange(2000) % 10, "b", "a"))
    model = fit(frame, class_weights=weights, params={"family": "linear"})[0]
    assert model.predict(as_table(frame)).probabilities[:, 0].mean() == pytest.approx(
        share, abs=0.04
    )


def test_early_stopping_ends_an_overfitting_run_and_keeps_its_best_epoch():
    params = {"recipe": "plain", "epochs": 300, "learning_rate": 0.01}
    _, endless, _ = fit(noise(300, 20), params=params)
    _, stopped, [trial] = fit(noise(300, 20), params=params | {"early_stopping": 3})
    assert trial.curve[-1].epoch < 15
    assert stopped.cv.mean < 0.8 < 2 < endless.cv.mean
    assert endless.diagnosis.fit == "overfit"


@pytest.mark.parametrize(
    ("params", "fit_is", "gradients_are"),
    [
        ({"epochs": 100, "learning_rate": 0.01}, "good", "healthy"),
        ({"family": "linear"}, "underfit", "healthy"),
        ({"weight_decay": 1.0}, "underfit", "healthy"),
        (
            {"hidden": [16] * 12, "activation": "sigmoid", "optimizer": "sgd"},
            "underfit",
            "vanishing",
        ),
    ],
)
def test_the_diagnosis_names_what_went_wrong(params, fit_is, gradients_are):
    _, report, [trial] = fit(
        curve(), params={"recipe": "plain", "hidden": [32, 32], "epochs": 30} | params
    )
    assert (report.diagnosis.fit, report.diagnosis.gradients) == (fit_is, gradients_are)
    assert bool(report.diagnosis.advice) == (fit_is != "good")
    assert np.shape(trial.gradient_norms) == (len(trial.curve) + 1, len(trial.params["hidden"]) + 1)


def test_a_copy_of_a_class_label_is_warned_of_and_a_good_predictor_is_not():
    frame = blobs().with_columns(outcome=pl.col("y").replace({"yes": "left", "no": "stayed"}))
    [warning] = fit(frame, params={"epochs": 1})[1].warnings
    assert "'outcome'" in warning


def test_the_perceptron_follows_the_textbook_rule():
    random = np.random.default_rng(0)
    x = np.c_[random.integers(-5, 6, (300, 3)), np.ones(300)].astype(np.float32)
    y = np.where(x[:, 0] + random.normal(size=300) > 1, 1, -1)
    w, mistakes = np.zeros(4), 0
    for row, label in zip(x, y, strict=True):
        if label * (w @ row) <= 0:
            w, mistakes = w + label * row, mistakes + 1
    weights = np.zeros((2, 4), np.float32)
    assert learn(weights, x, (y > 0).astype(int), np.ones(300, np.float32)) == mistakes
    np.testing.assert_array_equal(weights, [-w, w])


def test_a_category_of_very_many_levels_is_embedded():
    random = np.random.default_rng(0)
    shop, effects = random.integers(1500, size=15_000), random.normal(size=1500)
    frame = pl.DataFrame({"shop": [f"s{each}" for each in shop], "y": effects[shop]})
    frame = frame.with_columns(pl.col("y") + random.normal(0, 0.1, len(frame)))
    model, report, _ = fit(frame, params={"epochs": 8, "hidden": [16]})
    assert report.cv.mean < 0.25
    assert abs(model.predict(as_table(pl.DataFrame({"shop": ["new"]}))).values[0]) < 0.3


def test_a_sampled_curve_still_scores_every_validation_row():
    frame = curve(10_000)
    params = {"recipe": "plain", "hidden": [16], "epochs": 4, "learning_rate": 0.01}
    _, _, [sampled] = fit(frame, params=params)
    _, _, [whole] = fit(frame, params=params | {"early_stopping": 4})  # it is still improving
    assert sampled.folds == whole.folds
    losses = [[point.validation_loss for point in trial.curve] for trial in (sampled, whole)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
