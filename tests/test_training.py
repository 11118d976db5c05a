"""What a `train` job learns and reports, through a running server."""

import io
import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

from .tables import ENDLESS, QUICK, assert_refused, blobs, curve, fit, mixed


def rmse(api, model, frame):
    errors = np.array(api.predict(model, frame)["predictions"]) - frame["y"].to_numpy()
    return np.sqrt(np.mean(errors**2))


def test_the_default_job_gets_near_the_noise_and_knows_it(api):
    result = api.train(api.upload(curve(1000)), "y")
    assert (result["task"], result["metric"], len(result["cv"]["folds"])) == (
        "regression",
        "rmse",
        5,
    )
    actual = rmse(api, result["model"], curve(3000, seed=1))
    assert actual < 0.11
    assert result["cv"]["mean"] == pytest.approx(actual, rel=0.08)
    assert result["diagnosis"] == {"fit": "good", "gradients": "healthy", "advice": []}

    x, y = curve(1000)["x", "z"].to_numpy(), curve(1000)["y"].to_numpy()
    linear = np.std(y - LinearRegression().fit(x, y).predict(x))
    assert result["baselines"] == pytest.approx({"constant": y.std(), "linear": linear}, rel=0.02)


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_every_type_of_column_is_learned_from(api, recipe):
    def table(seed):
        frame = mixed(1500, seed)
        effects = [
            pl.col("open"),
            pl.col("city") == "b",
            pl.col("day").dt.weekday() > 5,
            pl.col("gappy").fill_null(1),
        ]
        return frame.with_columns(y=pl.sum_horizontal("y", *effects))

    result = api.train(api.upload(table(0)), "y", params={"recipe": recipe})
    assert rmse(api, result["model"], table(1)) < 0.25  # missing any one would leave over 0.45


@pytest.mark.parametrize(
    "labels", [(5, 7), (-1, 1), (False, True), ("01", "1"), (0.5, 1.5), ("No", "no")], ids=str
)
def test_labels_come_back_unchanged(api, labels):
    result = api.train(api.upload(blobs(labels)), "y", metric="accuracy", params=QUICK)
    assert result["cv"]["mean"] > 0.98
    reply = api.predict(result["model"], [{"x": 0, "z": 0}, {"x": 8, "z": 0}])
    assert json.dumps(reply["predictions"]) == json.dumps(reply["classes"]) == json.dumps(labels)


def test_labels_that_parquet_calls_text_come_back_as_text(api):
    blobs(("5", "7")).write_parquet(file := io.BytesIO())
    model = api.train(api.upload(file.getvalue()), "y", params=QUICK)["model"]
    assert api.predict(model, [{"x": 8, "z": 0}])["predictions"] == ["7"]


@pytest.mark.parametrize(
    ("labels", "asked", "task"),
    [
        ((1, 2, 3), None, "classification"),
        ((1, 2, 3), "regression", "regression"),
        (range(18, 91), None, "regression"),
        (range(18, 91), "classification", "classification"),
    ],
)
def test_the_task_is_told_from_the_target_unless_it_is_given(api, labels, asked, task):
    result = api.train(api.upload(blobs(labels, rows=400)), "y", task=asked, params={"epochs": 1})
    assert result["task"] == task
    assert ("classes" in api.predict(result["model"], blobs()[0])) == (task == "classification")


def test_a_class_with_one_row_gets_a_warning_and_a_column(api):
    frame = pl.concat([blobs(rows=99), blobs(("rare",), rows=1)])
    result = api.train(api.upload(frame), "y", cv={"folds": 5}, params=QUICK)
    assert any("'rare'" in warning for warning in result["warnings"])
    assert result["cv"]["mean"] < 0.3
    assert len(api.predict(result["model"], frame[0])["probabilities"][0]) == 3


@pytest.mark.parametrize("recipe", ["plain", "tuned"])
@pytest.mark.parametrize(
    "frame", [curve(), blobs(("a", "b", "b", "b", "b"))], ids=["values", "classes"]
)
def test_a_rate_that_diverges_loses_a_search_and_fails_alone(api, frame, recipe):
    dataset, params = api.upload(frame), QUICK | {"recipe": recipe, "optimizer": "sgd"}
    search = {"method": "grid", "space": {"learning_rate": [1e6, 0.01]}}
    result = api.train(dataset, "y", params=params, search=search)
    wild, calm = api.trials(result["job"])
    assert (wild["status"], wild["score"], result["params"]["learning_rate"]) == (
        "diverged",
        None,
        0.01,
    )
    alone = api.train(dataset, "y", params=params | {"learning_rate": 0.01})
    assert calm["folds"] == api.trials(alone["job"])[0]["folds"]

    job = api.wait(api.submit(dataset, "y", name="wild", params=params | {"learning_rate": 1e6}))
    assert (job["status"], job["error"]["code"], job["result"]) == ("failed", "diverged", None)
    assert "learning_rate" in job["error"]["detail"]
    assert api.trials(job["id"])[0]["status"] == "diverged"
    assert_refused(api.get("/v1/models/wild"), 404, "'wild'")


def test_a_grid_stores_every_trial_and_serves_the_best(api):
    space = {"hidden": [[2], [16, 16]], "dropout": {"low": 0, "high": 0.3, "step": 0.1}}
    search = {"method": "grid", "space": space}
    result = api.train(api.upload(curve()), "y", metric="r2", params={"epochs": 12}, search=search)
    trials = api.trials(result["job"])
    tried = [(trial["params"]["hidden"], trial["params"]["dropout"]) for trial in trials]
    assert tried == [(hidden, rate) for hidden in space["hidden"] for rate in (0, 0.1, 0.2, 0.3)]
    assert result["params"] == max(trials, key=lambda trial: trial["score"])["params"]
    for trial in trials:
        assert trial["score"] == pytest.approx(np.mean(trial["folds"]))
        assert trial["train_score"] == pytest.approx(trial["score"], abs=0.1)
        assert [point["epoch"] for point in trial["curve"]] == list(range(1, 13))
        assert trial["curve"][-1]["validation_loss"] < trial["curve"][0]["validation_loss"]
    page = api.call("GET", f"/v1/jobs/{result['job']}/trials?limit=5&cursor=2")
    assert (page["items"], page["next"]) == (trials[2:7], "7")


def test_a_seed_reproduces_a_random_search_and_its_model(api):
    space = {"learning_rate": {"low": 0.001, "high": 0.1, "log": True}, "dropout": [0.1, 0.2]}
    spec = {"params": {"hidden": [8], "epochs": 3}, "search": {"trials": 4, "space": space}}
    dataset = api.upload(mixed())
    results = [api.train(dataset, "y", seed=seed, **spec) for seed in (1, 1, 2)]
    first, again, other = (
        (api.trials(r["job"]), api.call("GET", f"/v1/models/{r['model']}")["checksum"])
        for r in results
    )
    assert first == again
    assert first[1] != other[1]
    rates = {trial["params"]["learning_rate"] for trial in first[0] + other[0]}
    assert len(rates) == 8
    assert all(0.001 <= rate <= 0.1 for rate in rates)


def test_row_weights_count_in_training_and_in_the_score(api):
    y = np.tile([0.0, 10.0, 1000.0], 200)
    frame = curve().with_columns(y=y, w=np.tile([1, 4, 0], 200))
    spec = {"task": "regression", "weight_column": "w", "params": {"family": "linear"}}
    result = api.train(api.upload(frame), "y", **spec)
    assert result["left_out"] == [{"column": "w", "reason": "holds the row weights"}]
    assert api.predict(result["model"], [{"x": 0, "z": 0}])["predictions"] == pytest.approx(
        [8], abs=0.4
    )
    assert result["cv"]["mean"] == pytest.approx(4, abs=0.3)


def test_a_log_target_is_scored_and_predicted_in_its_own_units(api):
    frame = curve().with_columns(y=1000 * (pl.col("z") + pl.col("y") / 100).exp())
    dataset, spec = api.upload(frame), {"target_transform": "log", "params": {"family": "linear"}}
    result = api.train(dataset, "y", **spec)
    assert result["cv"]["mean"] == pytest.approx(rmse(api, result["model"], frame), rel=0.25)
    [answer] = api.predict(result["model"], [{"x": 0, "z": 1}])["predictions"]
    assert answer == pytest.approx(1000 * np.e, rel=0.02)
    assert api.train(dataset, "y", metric="log_rmse", **spec)["cv"]["mean"] < 0.01


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_units_of_a_column_do_not_matter(api, scale):
    frame = curve().select(pl.all() * scale)
    result = api.train(api.upload(frame), "y", params=QUICK)
    assert rmse(api, result["model"], frame) / scale < 0.15


def test_awkward_sizes_and_columns_do_no_harm(api):
    frame = curve(36).with_columns(same=1, empty=None, twin=pl.col("y") * 3)
    frame = frame.with_columns(y=pl.when(pl.int_range(36) >= 3).then("y"))
    result = api.train(api.upload(frame), "y", refit=True, params=QUICK | {"recipe": "plain"})
    assert result["rows"] == 33
    assert [each["column"] for each in result["left_out"]] == ["same", "empty"]
    unlabelled, leak = result["warnings"]
    assert "3 rows" in unlabelled
    assert "'twin'" in leak


def test_ids_are_left_out_with_a_reason_and_can_be_forced_in(api):
    random = np.random.default_rng(0)
    frame = (
        blobs()
        .sort("y")
        .with_columns(
            id=np.arange(1, 201),
            line=np.arange(200) * 3 // 2,
            uuid=pl.Series([random.bytes(16).hex() for _ in range(200)]),
            unit_id=np.arange(200) % 5,
            grams=random.permutation(10_000)[:200],
        )
    )
    dataset = api.upload(frame)

    def inputs(**spec):
        result = api.train(dataset, "y", params={"epochs": 1}, **spec)
        assert all(each["reason"] for each in result["left_out"])
        return {each["name"] for each in api.call("GET", f"/v1/models/{result['model']}")["inputs"]}

    assert inputs() == {"x", "z", "unit_id", "grams"}
    assert inputs(include=["id", "uuid"], ignore=["z"]) == {"x", "unit_id", "grams", "id", "uuid"}


@pytest.mark.parametrize("method", ["grid", "halving"])
def test_the_time_limit_gives_the_best_model_so_far(api, method):
    space = {"hidden": [[16], [17], [18], [19], [20], [21]]}
    spec = {"params": ENDLESS, "search": {"method": method, "space": space}, "refit": True}
    result = api.train(api.upload(curve()), "y", time_limit=1.5, **spec)
    assert "time_limit" in result["warnings"][0]
    assert {trial["status"] for trial in api.trials(result["job"])} == {"stopped"}
    assert rmse(api, result["model"], curve(seed=1)) < 0.8


def test_even_no_time_at_all_gives_a_model(api):
    result = api.train(api.upload(curve()), "y", time_limit=1e-9)
    assert rmse(api, result["model"], curve(seed=1)) < 1.1


def test_every_field_of_the_spec_can_be_given(api):
    space = {"learning_rate": {"low": 0.0003, "high": 0.03, "log": True}, "hidden": [[8], [8, 8]]}
    params = {"family": "mlp", "recipe": "tuned", "hidden": [128, 128], "activation": "tanh"}
    params |= {"dropout": 0.1, "optimizer": "adam", "learning_rate": 0.003, "weight_decay": 0.0001}
    params |= {"epochs": 2, "batch_size": 256}
    result = api.train(
        api.upload(mixed().with_columns(pl.col("y").exp())), "y", name="everything",
        task="regression", metric="rmse", target_transform="log", ignore=["day"], include=[],
        types={"open": "category"}, weight_column=None, positive_class=None, seed=0,
        time_limit=600, refit=False, promote=False, params=params,
        cv={"folds": 3, "group_column": None, "time_column": None},
        search={"method": "random", "trials": 3, "space": space},
    )  # fmt: skip
    unsearched = {name: value for name, value in params.items() if name not in space}
    assert unsearched.items() <= result["params"].items()
    assert (result["model"], result["version"], len(result["cv"]["folds"])) == ("everything", 1, 3)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"types": {"city": "number"}}, ["Row 1", "'city'", "not a number"]),
        ({"weight_column": "w"}, ["'w'", "no number"]),
        ({"cv": {"time_column": "gappy"}}, ["'gappy'", "fold"]),
        ({"params": {"degree": 30}}, ["Degree 30", "limit"]),
    ],
)
def test_a_fault_that_only_the_cells_show_fails_the_job_in_the_users_terms(api, spec, words):
    dataset = api.upload(mixed().with_columns(w=pl.col("gappy").abs()))
    job = api.wait(api.submit(dataset, **{"target": "y"} | spec))
    assert (job["status"], job["error"]["code"]) == ("failed", "invalid_input")
    assert all(word in job["error"]["detail"] for word in words), job["error"]


def test_time_folds_share_a_time_limit():
    frame = curve().with_columns(day=np.arange(600) // 2)
    trials = fit(frame, cv={"time_column": "day"}, ignore=["day"], params=ENDLESS, time_limit=4)[2]
    assert max(trials[0].folds) < 0.75  # an untrained network scores 0.95
