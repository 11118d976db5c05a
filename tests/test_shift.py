"""Shift jobs, through a running server."""

import io

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp

from .deployments import eventually
from .tables import QUICK, assert_refused, blank, error_of, mixed, noise


def people(rows, seed, yes=0.5):
    """Each class is normal about its own center, whatever its share. `z` and `city` are noise."""
    random = np.random.default_rng(seed)
    is_yes = random.random(rows) < yes
    x, w, z = random.normal(size=(3, rows))
    city, y = random.choice(["a", "b", "c"], rows), np.where(is_yes, "yes", "no")
    return pl.DataFrame({"x": x + 1.5 * is_yes, "w": w + is_yes, "z": z, "city": city, "y": y})


def vee(rows, seed, low=-1):
    random = np.random.default_rng(seed)
    x = random.uniform(low, 1, rows)
    return pl.DataFrame({"x": x, "y": np.abs(x) + random.normal(0, 0.02, rows)})


def train(api, frame, **spec):
    return api.train(api.upload(frame), "y", **spec)["model"]


def shift(api, model, frame, labelled=False, **spec):
    dataset = api.upload(frame if labelled else frame.drop("y"))
    return api.run("shift", model=model, dataset=dataset, **spec)


def weights(api, result, form="csv"):
    content = io.BytesIO(api.get(f"/v1/jobs/{result['job']}/output?format={form}").content)
    return (pl.read_csv if form == "csv" else pl.read_parquet)(content)["weight"]


def moved(result):
    return [column["name"] for column in result["columns"] if column["shifted"]]


def chances(api, model):
    return np.array(api.predict(model, people(50, 99))["probabilities"])


@pytest.fixture(scope="module")
def model(api):
    return train(api, people(4000, 0))


def test_rows_from_the_same_source_get_weights_near_1_and_no_version(api, model):
    result = shift(api, model, people(3000, 1), labelled=True)
    assert (result["verdict"], result["version"], moved(result)) == ("none", None, [])
    assert weights(api, result).is_between(0.7, 1.4).all()
    assert result["weights"]["effective_rows"] > 3900
    low, high = result["estimated_intervals"]["accuracy"]
    assert high - 0.06 < low < result["observed"]["accuracy"] < high
    assert shift(api, model, people(3000, 1), correction="covariate")["version"] is None


def test_a_tiny_move_in_very_many_rows_and_very_many_unmoved_columns_are_no_shift(api):
    quick = {"family": "linear", "epochs": 1}
    name = train(api, noise(100_000, 3), params=quick)
    assert shift(api, name, noise(100_000, 3, seed=1) + 0.02)["verdict"] == "none"
    name = train(api, noise(1000, 100), params=quick)
    assert shift(api, name, noise(500, 100, seed=1))["verdict"] == "none"


def test_too_few_rows_and_rows_far_away_are_said_to_be_so_and_are_not_corrected(api, model):
    far = people(500, 1).with_columns(pl.col("z") + 50)
    for frame, verdict in [(people(8, 1), "too_little_data"), (far, "no_overlap")]:
        result = shift(api, model, frame, correction="covariate")
        assert (result["verdict"], result["version"], result["estimated"]) == (verdict, None, None)
    assert "'z'" in result["reason"]


def test_a_moved_column_is_named_measured_and_drawn(api, model):
    new = people(1000, 1).with_columns(pl.col("z") + 1, pl.col("city").replace("c", "d"))
    result = shift(api, model, new, correction="none")
    assert (result["verdict"], moved(result)) == ("covariate", ["z", "city"])
    z, city = result["columns"][:2]
    assert z["distance"] == pytest.approx(ks_2samp(people(4000, 0)["z"], new["z"])[0], abs=0.005)
    counts = np.histogram(
        new["z"].clip(*z["distribution"]["edges"][::20]), z["distribution"]["edges"]
    )[0]
    np.testing.assert_allclose(z["distribution"]["new"], counts / 1000, atol=0.002)
    bars = dict(zip(city["distribution"]["levels"], city["distribution"]["new"], strict=False))
    assert (bars["c"], bars["d"]) == (0, pytest.approx((new["city"] == "d").mean()))


def test_a_change_in_how_columns_go_together_is_found(api, model):
    new = people(2000, 1).with_columns(z=(pl.col("x") - 0.75) / 1.25)
    result = shift(api, model, new, correction="none")
    assert (result["verdict"] != "none", moved(result)) == (True, [])


def test_label_shift_is_measured_corrected_once_and_undone_when_it_passes(either):
    api, new = either.api, people(3000, 1, yes=0.9)
    name = train(api, people(4000, 0))
    result = shift(api, name, new, promote=True)
    assert (result["verdict"], result["version"], result["classes"]) == ("label", 2, ["no", "yes"])
    low, high = result["class_share_intervals"][1]
    assert high - 0.08 < low < (new["y"] == "yes").mean() < high
    before, after = (1 - error_of(api, f"{name}@{version}", new) for version in (1, 2))
    assert after > before + 0.07
    assert result["estimated"]["accuracy"] == pytest.approx(before, abs=0.025)
    assert result["correction"]["estimated"]["accuracy"] == pytest.approx(after, abs=0.025)
    by_class = people(4000, 0).with_columns(weights(api, result, "parquet")).unique(["y", "weight"])
    factors = by_class.sort("y")["weight"].to_numpy()
    np.testing.assert_allclose(
        factors, np.divide(result["class_shares"], result["old_class_shares"])
    )
    odds = chances(api, f"{name}@1") * factors
    np.testing.assert_allclose(
        chances(api, name), odds / odds.sum(axis=1, keepdims=True), atol=1e-5
    )
    described = api.call("GET", f"/v1/models/{name}")
    assert (described["parent"], described["report"]["reason"]) == (1, result["reason"])
    assert (described["shift"]["verdict"], described["shift"]["job"]) == ("label", result["job"])

    assert shift(api, name, new)["version"] is None
    assert shift(api, name, new, correction="label")["version"] == 3
    np.testing.assert_allclose(chances(api, f"{name}@3"), chances(api, name), atol=0.01)
    assert shift(api, name, people(3000, 2))["version"] == 4
    np.testing.assert_allclose(chances(api, f"{name}@4"), chances(api, f"{name}@1"), atol=1e-5)


def test_known_shares_can_be_given_and_learned_by_retraining(api, model):
    new, asked = people(2000, 1, yes=0.9), {"class_shares": {"yes": 0.9, "no": 0.1}}
    adjusted, retrained = (shift(api, model, new, retrain=x, **asked) for x in (False, True))
    assert (adjusted["class_shares"], retrained["correction"]["retrained"]) == ([0.1, 0.9], True)
    again = shift(api, f"{model}@{retrained['version']}", new, **asked)
    first, second, third = (
        chances(api, f"{model}@{r['version']}") for r in (adjusted, retrained, again)
    )
    assert np.abs(first - second).mean() < 0.04
    np.testing.assert_allclose(third, second, atol=1e-5)


def test_the_confusion_method_gives_the_textbook_answer_or_says_that_there_is_none(api):
    def signs(*counts):
        cells = [("plus", "yes"), ("minus", "yes"), ("minus", "no"), ("plus", "no")]
        rows = [cell for cell, count in zip(cells, counts, strict=True) for _ in range(count)]
        return pl.DataFrame(rows, ["sign", "y"], orient="row")

    spec, params = {"correction": "label", "method": "confusion"}, {"family": "linear"}
    name = train(api, signs(900, 100, 900, 100), params=params)
    assert shift(api, name, signs(740, 260, 0, 0), **spec)["class_shares"] == pytest.approx(
        [0.2, 0.8]
    )
    assert shift(api, name, signs(990, 10, 0, 0), **spec)["class_shares"] == [0, 1]
    name = train(api, signs(100, 20, 900, 900), params=params)
    result = shift(api, name, signs(740, 260, 0, 0), **spec)
    assert (result["class_shares"], result["version"]) == (None, None)
    assert "cannot be identified" in result["warnings"][0]


@pytest.mark.parametrize(
    ("trained", "asked"),
    [({}, {}), ({"refit": True}, {"correction": "covariate", "method": "logistic"})],
    ids=["auto", "logistic"],
)
def test_covariate_correction_refits_a_line_where_the_new_rows_are(api, trained, asked):
    old = vee(3000, 0)
    old[5, "y"] = None
    name, new = train(api, old, params={"family": "linear"}, **trained), vee(1000, 1, low=0.5)

    def answer(version):
        return api.predict(f"{name}@{version}", [{"x": 0.9}])["predictions"][0]

    result = shift(api, name, new, **asked)
    assert (result["verdict"], result["version"]) == ("covariate", 2)
    assert (answer(1), answer(2)) == (pytest.approx(0.5, abs=0.05), pytest.approx(0.9, abs=0.05))
    assert result["estimated"]["rmse"] == pytest.approx(error_of(api, name, new), rel=0.1)
    given = old.with_columns(weights(api, result))
    assert given["weight"].is_null().arg_true().to_list() == [5]
    assert given.filter(pl.col("x") > 0.55)["weight"].mean() == pytest.approx(4, rel=0.15)
    assert given.filter(pl.col("x") < 0.2)["weight"].max() < 0.2
    low, high = pl.DataFrame(api.predict(f"{name}@2", new, interval=0.9)["intervals"], orient="row")
    assert 0.85 < new["y"].is_between(low, high).mean() < 0.97
    assert shift(api, f"{name}@2", new, correction="covariate")["version"] == 3
    assert answer(3) == pytest.approx(answer(2), abs=0.02)


def test_weights_are_capped_and_a_model_that_needs_no_correction_gets_none(api):
    name = train(api, vee(3000, 0))
    result = shift(api, name, vee(1000, 1, low=0.5), labelled=True, clip=3)
    assert (result["verdict"], result["version"]) == ("covariate", None)
    assert weights(api, result).max() == 3
    assert result["weights"]["clipped_share"] == pytest.approx((weights(api, result) == 3).mean())


def test_labels_tell_concept_shift_from_the_other_kinds(api, model):
    flipped = people(1000, 1).with_columns(pl.col("y").reverse())
    for frame, verdict in [
        (flipped, "concept"),
        (flipped.with_columns(pl.col("z") + 1), "mixed"),
        (people(1000, 1, yes=0.15), "label"),
        (people(3000, 1).filter(pl.col("x") > 0.5), "covariate"),
    ]:
        result = shift(api, model, frame, labelled=True, correction="none")
        assert (result["verdict"], "finetune" in result["reason"]) == (
            verdict,
            "y" in result["reason"].split("'"),
        )
    line = train(api, vee(2000, 0, low=0))
    result = shift(api, line, vee(500, 1, low=0).with_columns(pl.col("y") + 0.02), labelled=True)
    assert (result["verdict"], result["version"]) == ("concept", None)


def test_label_shift_with_a_move_of_its_own_is_mixed_and_corrected_only_if_labels_agree(api, model):
    new = people(3000, 1, yes=0.85).with_columns(pl.col("z") + 0.7)
    guessed, known = shift(api, model, new), shift(api, model, new, labelled=True)
    assert (guessed["verdict"], guessed["version"]) == ("mixed", None)
    assert (known["verdict"], known["correction"]["kind"]) == ("mixed", "label")


def test_later_dates_rare_new_levels_and_repeated_rows_are_no_shift(api):
    def with_ids(seed):
        ids = np.random.default_rng(seed).integers(800, size=1500)
        return mixed(1500, seed).with_columns(shop=pl.Series([f"s{each}" for each in ids]))

    name = train(api, with_ids(0), params=QUICK, cv={"time_column": "day"})
    later = with_ids(1).with_columns(pl.col("day") + pl.duration(days=400))
    result = shift(api, name, pl.concat([later.head(200)] * 20))
    assert result["verdict"] == "none"
    assert result["left_out"] == [{"column": "day", "reason": "only advances"}]


def test_what_is_known_to_be_wrong_is_refused(api, model):
    dataset, line = api.upload(people(50, 1)), api.train(gone := api.upload(vee(99, 0)), "y")
    for change, cause in [
        ({"dataset": None}, "watch"),
        ({"dataset": api.upload(people(50, 1).drop("w"))}, "'w'"),
        ({"model": blank(api)}, "from nothing"),
        ({"model": line["model"], "correction": "label"}, "regression"),
        ({"correction": "label", "method": "mlp"}, "mlp"),
        ({"class_shares": {"yes": 1}}, "each of"),
        ({"class_shares": [0.5, 0.7]}, "adding up"),
        ({"class_shares": {"maybe": 1}}, "'maybe'"),
        ({"ignore": ["nope"]}, "'nope'"),
        ({"clip": 0.5}, "clip"),
    ]:
        spec = {"kind": "shift", "model": model, "dataset": dataset} | change
        assert_refused(api.post("/v1/jobs", json=spec), 422, cause)
    assert_refused(api.get(f"/v1/jobs/{line['job']}/output"), 404, "no table")
    api.delete(f"/v1/datasets/{gone}")
    spec = {"kind": "shift", "model": line["model"], "dataset": dataset}
    assert_refused(api.post("/v1/jobs", json=spec), 422, "deleted")


def test_watched_traffic_is_sampled_and_checked_on_demand_and_on_a_schedule(either):
    api, dataset = either.api, either.api.upload(people(2000, 0))
    name = api.train(dataset, "y", params=QUICK)["model"]
    path = f"/v1/models/{name}/watch"

    def serve(frame):
        api.predict(name, frame)
        api.predict(name, frame.head(20).to_dicts())
        return api.call("GET", path)["sampled_rows"]

    api.predict(name, people(100, 1))
    assert api.call("PUT", path, json={"rows": 400})["sampled_rows"] == 0
    assert api.run("shift", model=name)["verdict"] == "too_little_data"
    serve(people(380, 1))  # which all fit, so that the sample is not left to chance
    eventually(lambda: api.call("GET", path)["sampled_rows"] == 400)
    result = api.run("shift", model=name)
    assert (result["verdict"], result["new_rows"], result["observed"]) == ("none", 400, None)
    assert serve(people(2000, 2)) == 400
    assert_refused(api.delete(f"/v1/datasets/{dataset}"), 409, "watched")

    api.update(name, people(5, 1))
    api.call("PUT", path, json={"rows": 400, "every_seconds": 1})

    def verdict():
        serve(people(2000, 2).with_columns(pl.col("z") + 1))
        return api.call("GET", f"/v1/models/{name}")["shift"]["verdict"]

    eventually(lambda: verdict() == "covariate")
    assert api.delete(path).status_code == 204
    assert_refused(api.get(path), 404, "not watched")
    for job in api.call("GET", "/v1/jobs?limit=5")["items"]:
        api.wait(job["id"])
