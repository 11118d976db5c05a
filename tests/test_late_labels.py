import time

import pytest

from .deployments import Deployment
from .tables import QUICK, assert_refused, blank, curve, error_of, sides


def label(api, model, ids, labels):
    pairs = [{"id": each, "label": value} for each, value in zip(ids, labels, strict=True)]
    return api.post(f"/v1/models/{model}/updates", json={"labels": pairs})


def scores(api, model):
    return api.call("GET", f"/v1/models/{model}/metrics")


def test_a_late_label_scores_the_version_that_predicted_and_teaches_the_current_one(either):
    api, rows = either.api, sides(800, seed=1, flipped=True)
    name = api.train(api.upload(sides()), "y", params=QUICK)["model"]
    ids = api.predict(name, rows.drop("y"), remember=True)["ids"]  # as a file
    api.update(name, sides(10, seed=2))
    receipt = label(api, name, ids[::-1], rows["y"][::-1]).json()
    assert (receipt["version"], receipt["step"]) == (2, 810)
    was_right = 1 - error_of(api, f"{name}@1", rows)
    assert scores(api, f"{name}@1")["metrics"]["accuracy"] == pytest.approx(was_right)
    assert receipt["metrics"] == scores(api, f"{name}@1")["metrics"]
    assert [scores(api, f"{name}@{version}")["rows"] for version in (1, 2)] == [800, 10]
    assert error_of(api, name, rows) < 0.12


def test_the_prediction_that_was_made_is_scored_whatever_was_learned_since(api):
    name, row = blank(api, "regression"), {"x": 1, "z": 1}
    api.update(name, curve())
    made = api.predict(name, [row], remember=True)
    api.update(name, curve().with_columns(y=50))
    assert label(api, name, made["ids"], [7]).json()["loss"] == pytest.approx(
        (made["predictions"][0] - 7) ** 2
    )


def test_a_label_counts_once_and_a_batch_with_a_bad_one_counts_for_nothing(either):
    api, name, other = either.api, blank(either.api), blank(either.api)
    a, b = api.predict(name, sides(2).to_dicts(), remember=True)["ids"]
    assert_refused(label(api, name, [a, "nothing\0"], ["no", "no"]), 404, "Row 2")
    assert_refused(label(api, other, [a], ["no"]), 404, a)
    assert label(api, name, [a, a], ["no", "no"]).json()["step"] == 1
    assert_refused(label(api, name, [a, b], ["no", "maybe"]), 422, "Row 2", "'maybe'")
    assert_refused(label(api, name, [b, a], ["no", "yes"]), 409, "Row 2", "another label")
    assert label(api, name, [a], ["no"]).json()["learned"] == 0
    assert label(api, name, [a, b], ["no", "yes"]).json()["step"] == scores(api, name)["rows"] == 2


def test_a_repeated_prediction_with_one_key_is_remembered_once(api):
    path, body = f"/v1/models/{blank(api)}/predict", {"rows": sides(2).to_dicts(), "remember": True}
    first, again = (api.post(path, json=body, headers={"Idempotency-Key": path}) for _ in "12")
    assert len(first.json()["ids"]) == 2
    assert again.json() == first.json()


def test_a_remembered_row_expires(tmp_path):
    with Deployment(tmp_path, remember_days=0.1 / 86_400) as deployment:
        api = deployment.serve("--workers=0")
        name = blank(api)
        ids = api.predict(name, sides(1), remember=True)["ids"]
        time.sleep(0.2)
        assert_refused(label(api, name, ids, ["no"]), 404, "expired")
