"""Batches of updates, through a running server."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

from .tables import QUICK, assert_refused, blank, blobs, curve, error_of, mixed, sides

ROW = {"x": 1.0, "z": 1.0, "city": "a", "y": "yes"}


def post(api, model, *rows, **more):
    return api.post(f"/v1/models/{model}/updates", json={"rows": rows, **more})


def chance_of_yes(api, model, **cells):
    return api.predict(model, [ROW | cells])["probabilities"][0][1]


def test_a_model_from_nothing_predicts_at_once_and_learns(either):
    api, name = either.api, blank(either.api)
    first = api.predict(name, [ROW])
    assert (first["probabilities"], first["step"]) == ([[0.5, 0.5]], 0)
    assert "nothing yet" in first["warnings"][0]
    assert api.update(name, [ROW])["step"] == 1
    assert chance_of_yes(api, name) > 0.5
    assert api.update(name, sides().filter(y="no").head(50))["step"] == 51
    receipt = api.update(name, sides(1000))
    assert (receipt["version"], receipt["step"], receipt["learned"]) == (1, 1051, 1000)
    assert error_of(api, name, sides(seed=1)) < 0.1
    described = api.call("GET", f"/v1/models/{name}")
    assert (described["kind"], described["step"], described["job"]) == ("online", 1051, None)


def test_a_regression_from_nothing_has_intervals_that_follow_its_errors(api):
    name = blank(api, "regression")
    for noise in (0.1, 0.5):
        api.update(name, curve(3000, noise=noise))
        new = curve(2000, seed=1, noise=noise)
        low, high = np.array(api.predict(name, new, interval=0.9)["intervals"]).T
        assert 0.86 < new["y"].is_between(pl.Series(low), pl.Series(high)).mean() < 0.95
        assert error_of(api, name, new) < 1.5 * noise


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"classes": None}, "needs `classes`"),
        ({"task": "regression"}, "takes none"),
        ({"classes": [1, "1"]}, "classes"),
        ({"classes": ["", "a"]}, "classes"),
        ({"features": {}}, "features"),
        ({"features": {"x": "text"}}, "features.x"),
        ({"target": "x"}, "'x'"),
        ({"name": "a@b"}, "name"),
    ],
)
def test_a_blank_model_that_makes_no_sense_is_refused(api, change, cause):
    spec = {"name": "nonsense", "task": "classification", "target": "y", "classes": [0, 1]}
    reply = api.post("/v1/models", json=spec | {"features": {"x": "number"}} | change)
    assert_refused(reply, 422, cause)
    assert_refused(api.get("/v1/models/nonsense"), 404)


def test_a_name_is_taken_once(either):
    spec = {"name": "taken", "task": "regression", "target": "y", "features": {"x": "number"}}
    keyed = [
        either.api.post("/v1/models", json=spec, headers={"Idempotency-Key": "m"}) for _ in "12"
    ]
    assert {(reply.status_code, reply.text) for reply in keyed} == {(201, keyed[0].text)}
    assert_refused(either.api.post("/v1/models", json=spec), 409, "'taken'")
    assert either.api.call("GET", "/v1/models/taken")["versions"] == [1]


def test_the_first_update_starts_a_version_and_moves_only_the_alias_it_came_through(either):
    api = either.api
    name = api.train(api.upload(sides()), "y", params=QUICK)["model"]
    aliases, new = f"/v1/models/{name}/aliases", sides(50, seed=1)
    api.call("PUT", f"{aliases}/canary", json={"version": 1})
    trained = api.predict(name, new)
    assert_refused(post(api, f"{name}@1", ROW), 409, "alias")
    assert_refused(post(api, f"{name}@canary", ROW | {"x": "abc"}), 422, "Row 1", "'x'")
    assert api.call("GET", f"/v1/models/{name}")["versions"] == [1]

    assert api.update(f"{name}@canary", sides(1000, flipped=True))["version"] == 2
    assert api.update(f"{name}@2", [ROW])["step"] == 1001
    online = api.call("GET", f"/v1/models/{name}@canary")
    assert (online["aliases"], online["parent"]) == ({"canary": 2, "production": 1}, 1)
    assert api.predict(name, new) == trained
    assert error_of(api, f"{name}@canary", sides(seed=1, flipped=True)) < 0.12

    api.call("PUT", f"{aliases}/production", json={"version": 1, "frozen": True})
    assert_refused(post(api, name, ROW), 409, "frozen")
    assert api.call("GET", f"/v1/models/{name}")["frozen"] == ["production"]
    api.call("PUT", f"{aliases}/production", json={"version": 1})
    assert api.update(name, [ROW])["version"] == 3
    assert api.delete(f"/v1/models/{name}@1").status_code == 204
    assert error_of(api, f"{name}@3", new) < 0.2
    assert api.delete(f"/v1/models/{name}").status_code == 204
    assert_refused(post(api, name, ROW), 404)


@pytest.mark.parametrize("family", ["mlp", "linear", "perceptron"])
def test_every_family_follows_a_drift_and_sounds_the_alarm(api, family):
    name = api.train(api.upload(sides()), "y", params={"family": family, "epochs": 20})["model"]
    assert not api.update(name, sides(2000, seed=1))["drift"]
    assert api.update(name, sides(600, seed=2, flipped=True))["drift"]
    assert error_of(api, name, sides(seed=3, flipped=True)) < 0.12


@pytest.mark.parametrize("labels", [(5, 7), (True, False), ("01", "1"), (-1.5, 1.5)], ids=str)
def test_labels_keep_their_type(api, labels):
    trained = api.train(api.upload(blobs(labels)), "y", params=QUICK)["model"]
    features = {"x": "number", "z": "number"}
    for name in (trained, blank(api, classes=labels, features=features)):
        api.update(name, blobs(labels))
        predictions = api.predict(name, blobs(labels, rows=2, seed=1))["predictions"]
        assert [(type(x), x) for x in predictions] == [(type(x), x) for x in labels]


@pytest.fixture(params=["trained", "blank"])
def model(request, api):
    if request.param == "trained":
        return api.train(api.upload(sides()), "y", params=QUICK)["model"]
    name = blank(api)
    api.update(name, sides())
    return name


def test_a_new_category_is_learned(api, model):
    assert "'city'" in api.predict(model, [ROW | {"city": "c"}])["warnings"][0]
    is_new = pl.int_range(pl.len()) % 4 == 0
    city = pl.when(is_new).then(pl.lit("c")).otherwise("city")
    y = pl.when(is_new).then(pl.lit("no")).otherwise("y")
    api.update(model, sides(1200, seed=1).with_columns(city=city, y=y))
    assert chance_of_yes(api, model, city="c") < 0.2 < 0.8 < chance_of_yes(api, model)
    assert api.predict(model, [ROW | {"city": "C"}])["warnings"] == []


def test_a_new_class_is_learned_only_on_request(api, model):
    is_far = pl.col("x") > 1
    rows = sides(1200, seed=1).with_columns(y=pl.when(is_far).then(pl.lit("far")).otherwise("y"))
    assert_refused(post(api, model, ROW, ROW | {"y": "far"}), 422, "Row 2", "'far'", "new_classes")
    api.update(model, rows, new_classes=True)
    reply = api.predict(model, [ROW | {"x": 2}, ROW | {"x": 0}])
    assert (reply["predictions"], reply["classes"]) == (["far", "yes"], ["no", "yes", "far"])
    assert api.call("GET", f"/v1/models/{model}")["classes"] == ["no", "yes", "far"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"x": "abc"}, "'abc'"),
        ({"x": [1]}, "one value"),
        ({"y": None}, "'y'"),
        ({"y": {"a": 1}}, "'y'"),
        ({"y": ...}, "'y'"),
        ({"z": ...}, "'z'"),
    ],
)
def test_a_batch_with_one_bad_row_is_refused_whole(api, bad, cause):
    name = blank(api)
    row = {column: value for column, value in (ROW | bad).items() if value is not ...}
    news = ROW | {"city": "new", "y": "new"}
    assert_refused(post(api, name, news, ROW, row, new_classes=True), 422, "Row 3", cause)
    api.update(name, [ROW])
    reply = api.predict(name, [news])
    assert (reply["step"], reply["classes"], len(reply["warnings"])) == (1, ["no", "yes"], 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "rows"),
        ({"rows": []}, "at least one"),
        ({"rows": [ROW], "labels": [{"id": "a", "label": 1}]}, "not both"),
        ({"rows": [ROW], "new_class": True}, "new_class: unknown field"),
        ({"rows": [ROW], "offset": 3}, "stream"),
        ({"labels": [{"id": "a"}]}, "label"),
        ({"rows": [{}] * 100_001}, "100000"),
    ],
    ids=range(7),
)
def test_a_body_that_is_no_update_is_refused(api, body, cause):
    assert_refused(api.post(f"/v1/models/{blank(api)}/updates", json=body), 422, cause)


@pytest.mark.parametrize("wild", [{"x": 1e30}, {"y": 1e30}, {"x": -1e308, "y": 1.7e308}], ids=str)
@pytest.mark.parametrize("start", ["linear", "first", "later"])
def test_a_wild_row_does_no_lasting_harm(api, wild, start):
    line = curve(2000).with_columns(y=pl.col("x") + pl.col("z"))
    if start == "linear":
        name = api.train(api.upload(line), "y", params={"family": "linear"})["model"]
    else:
        name = blank(api, "regression")
    if start == "later":
        api.update(name, line)
    api.update(name, [{"x": 0, "z": 0, "y": 0} | wild])
    api.update(name, line if start == "first" else line.head(3))
    assert error_of(api, name, line) < 0.15


def test_a_log_target_refuses_what_has_no_logarithm_and_answers_in_its_own_units(api):
    frame = mixed().with_columns(pl.col("y").exp() * 1000, pl.col("day").cast(pl.String))
    name = api.train(api.upload(frame), "y", target_transform="log")["model"]
    assert_refused(post(api, name, frame.row(0, named=True) | {"y": 0}), 422, "logarithm")
    doubled = frame.with_columns(pl.col("y") * 2)
    for _ in range(4):
        api.update(name, doubled)
    assert 1.8 < np.median(api.predict(name, frame)["predictions"] / frame["y"].to_numpy()) < 2.2


def test_metrics_are_those_of_the_predictions_made_before_each_batch(either):
    api = either.api
    name = api.train(api.upload(sides()), "y", params=QUICK)["model"]
    stream = pl.concat([sides(450, seed=1), sides(450, seed=2, flipped=True)])
    chances, hits, repeats, last = [], [], [], None
    for batch in (stream[a:b] for a, b in [(0, 1), (1, 20), (20, 600), (600, 632), (632, 900)]):
        before, receipt = api.predict(name, batch), api.update(name, batch)
        expected = log_loss(batch["y"], before["probabilities"], labels=["no", "yes"])
        assert receipt["loss"] == pytest.approx(expected, rel=1e-3)
        chances += before["probabilities"]
        hits += (batch["y"] == pl.Series(before["predictions"])).to_list()
        repeats += (batch["y"] == last).to_list() if last else []
        last = batch["y"][-1]
    scores = api.call("GET", f"/v1/models/{name}/metrics")
    expected = {"accuracy": np.mean(hits), "log_loss": log_loss(stream["y"], chances)}
    assert scores["metrics"] == receipt["metrics"] == pytest.approx(expected, rel=1e-3)
    assert scores["baselines"]["last_label"] == {"accuracy": pytest.approx(np.mean(repeats))}
    parent = 1 - error_of(api, f"{name}@1", stream)
    assert scores["baselines"]["parent"]["accuracy"] == pytest.approx(parent)

    history = scores["history"]
    assert [point["step"] for point in history] == [200, 400, 600, 800, 900]
    assert [point["alarms"] for point in history] == [0, 0, 1, 0, 0]
    assert history[1]["metrics"]["accuracy"] == pytest.approx(np.mean(hits[200:400]))
    [whole] = api.call("GET", f"/v1/models/{name}/metrics?points=1")["history"]
    assert whole["metrics"] == pytest.approx(scores["metrics"])


def test_going_back_to_a_snapshot_undoes_bad_labels_and_loses_nothing(either):
    api, name, new = either.api, blank(either.api), sides(seed=1)
    path = f"/v1/models/{name}"
    api.update(name, sides(1000))
    api.update(name, sides(7))
    assert api.call("POST", f"{path}/snapshots")["step"] == 1007
    good = api.predict(name, new)
    api.update(name, sides(1000, flipped=True))
    bad = api.predict(name, new)
    steps = [snapshot["step"] for snapshot in api.call("GET", f"{path}/snapshots")["items"]]
    assert steps == [2007, 1007, 1000, 0]
    assert_refused(api.post(f"{path}/restore", json={"step": 5}), 404, "'1007'")

    restored = api.call("POST", f"{path}/restore", json={"step": 1007, "frozen": True})
    assert (restored["version"], restored["parent"], restored["step"]) == (2, 1, 1007)
    assert api.predict(name, new) == good | {"version": 2}
    assert api.predict(f"{name}@1", new) == bad
    assert_refused(post(api, name, ROW), 409, "frozen")
    assert api.update(f"{name}@2", [ROW])["step"] == 1008
